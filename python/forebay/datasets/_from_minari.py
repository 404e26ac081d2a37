"""From a Minari data set to a table."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import minari
import numpy as np
from minari.storage import get_dataset_path

from forebay._arrays import DType, type_text
from forebay._checks import quote
from forebay._table import Table
from forebay.datasets import _text
from forebay.datasets._frames import (
    DONE,
    FIRST,
    IDS,
    KEY,
    PREVIOUS_KEY,
    Frames,
    Transform,
    is_exact_as,
    names_to_drop,
    progress_bar,
)
from forebay.datasets._importing import Import
from forebay.datasets._minari_layout import EPISODES_PER_OPENING, LOST_START, frames_of
from forebay.errors import DataLoss, Error, InvalidArgument

# Text columns are a multiple of this wide, so that a second data set is likely to fit.
_TEXT_STEP = 32


def from_minari(
    table: Table,
    dataset: minari.MinariDataset | str,
    *,
    drop: Sequence[str] = (),
    transform: Transform | None = None,
    must_fit: bool = True,
) -> int:
    """Writes each episode of a data set as linked frames, and returns how many frames.

    The data set is read twice: first to check it and to find dtypes that hold every episode.

    Args:
        dataset: A `MinariDataset`, or the id of one on this machine. Nothing is downloaded.
        drop: Columns to leave out, such as `["info", "next/info"]` for all under those.
        transform: Then gets each episode as a dict of arrays, and returns the columns to write.
        must_fit: Refuses data for which the table would evict frames or make the import wait.
    """
    if not isinstance(dataset, str | minari.MinariDataset):
        raise InvalidArgument(f"dataset must be a MinariDataset or its id, not {dataset!r}")
    drop = names_to_drop(drop)
    name = dataset if isinstance(dataset, str) else dataset.id
    if isinstance(dataset, str) and not (get_dataset_path(name) / "data").exists():
        raise FileNotFoundError(
            f"there is no Minari data set {quote(name)} on this machine; "
            f"minari.download_dataset({name!r}) fetches a public one"
        )
    with Import(table, name, transform, must_fit) as job:
        with _reading():
            data = minari.load_dataset(name) if isinstance(dataset, str) else dataset
            total = data.total_steps
        job.check_room(total)
        dtypes = _survey(data, drop, job)
        with job.writing(total):
            for frames, has_start in _episodes(data, drop, job):
                frames = job.prepared(_fitted(frames, dtypes, job))
                if not has_start:
                    frames |= _links_without_start(len(next(iter(frames.values()))))
                job.write(frames, in_order=True)
                # The next one may begin where this one stops, and this one may have no end flag.
                job.end_episode()
    return job.written


def _episodes(
    data: minari.MinariDataset, drop: list[str], job: Import
) -> Iterator[tuple[Frames, bool]]:
    """Also says of each whether it has its start."""
    with _reading():
        for start in range(0, len(data), EPISODES_PER_OPENING):
            numbers = data.episode_indices[start : start + EPISODES_PER_OPENING]
            metadatas = list(data.storage.get_episode_metadata(numbers))
            for episode, metadata in zip(data.iterate_episodes(numbers), metadatas, strict=True):
                job.place = f"episode {episode.id}"
                yield frames_of(episode, metadata, drop), not metadata.get(LOST_START)
                job.place = None


def _survey(data: minari.MinariDataset, drop: list[str], job: Import) -> dict[str, DType]:
    """Minari picks a dtype for each episode, so a cost may be 0 in one and 0.5 in the next."""
    dtypes: dict[str, DType] = {}
    first: dict[str, str] = {}
    steps = early_ends = 0
    with progress_bar(f"Checking {data.id}", data.total_steps) as bar:
        for frames, _ in _episodes(data, drop, job):
            if not frames:
                raise InvalidArgument("drop leaves no column")
            forms = {
                name: type_text(_kind(values.dtype), values.shape[1:])
                for name, values in frames.items()
            }
            first = first or forms
            if odd := sorted({name for name, _ in first.items() ^ forms.items()}):
                raise InvalidArgument(
                    f"column {quote(odd[0])} is {forms.get(odd[0], 'missing')} here and "
                    f"{first.get(odd[0], 'missing')} in the first episode; drop={odd} leaves out "
                    "all that differ"
                )
            for name, values in frames.items():
                dtypes[name] = np.promote_types(dtypes.get(name, values.dtype), values.dtype)
            early_ends += DONE in frames and bool(frames[DONE][:-1].any())
            steps += (length := len(next(iter(frames.values()))))
            bar.update(length)
    if steps != data.total_steps:
        raise DataLoss(f"it is damaged: it has {steps} of its {data.total_steps} steps")
    if early_ends:
        warnings.warn(
            f"{data.id}: {early_ends} episodes go on after a termination or truncation, and the "
            "table counts what follows one as a new episode",
            stacklevel=3,
        )
    return dtypes


def _kind(dtype: DType) -> str:
    return {"S": "text", "O": "objects"}.get(dtype.kind, "numbers")


def _fitted(frames: Frames, dtypes: dict[str, DType], job: Import) -> Frames:
    """Gives the columns the data set's dtypes, and adapts them to a table that has its own."""
    result = {}
    for name, values in frames.items():
        if values.dtype.kind == "S":
            needed = dtypes[name].itemsize
            stored = job.columns.get(name + _text.SUFFIX)
            width = stored["shape"][-1] if stored else -(-needed // _TEXT_STEP) * _TEXT_STEP
            if width < needed:
                raise InvalidArgument(
                    f"the text in {quote(name)} takes {needed} bytes, and the table has {width}"
                )
            result[name + _text.SUFFIX] = _text.packed(values, width)
        elif is_exact_as(values, dtypes[name]):
            result[name] = values.astype(dtypes[name], copy=False)
        else:
            raise InvalidArgument(f"no one dtype holds column {quote(name)} of every episode")
    if job.columns and DONE not in job.columns:
        result.pop(DONE, None)
    steps = len(next(iter(frames.values())))
    of_a_collector: dict[str, Any] = {
        # Collectors count up from 0, and -1 is padding.
        IDS: np.full(steps, -2 - job.status["inserted"] - job.written),
        "collector/step": np.arange(steps),
        "collector/worker": np.full(steps, -1, np.int32),
        "collector/policy_version": np.full(steps, -1),
    }
    return {name: it for name, it in of_a_collector.items() if name in job.columns} | result


def _links_without_start(steps: int) -> Frames:
    keys = np.arange(steps)
    return {KEY: keys, PREVIOUS_KEY: keys - 1, FIRST: np.zeros(steps, bool)}


@contextmanager
def _reading() -> Iterator[None]:
    """Minari passes on whatever HDF5, Arrow or its own assertions raise."""
    try:
        yield
    except (Error, PermissionError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise DataLoss(f"it is cut short or damaged, or Minari cannot read it ({cause})") from error
