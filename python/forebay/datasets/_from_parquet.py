"""From Parquet files to a table."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from forebay._checks import quote
from forebay._table import Table
from forebay.datasets._frames import FIRST, IDS, KEY, PREVIOUS_KEY, Frames, Transform, names_to_drop
from forebay.datasets._importing import Import
from forebay.datasets._parquet_files import frames_of, parts_of
from forebay.errors import InvalidArgument

_LIKE_IDS = re.compile(r"(episode|eps?|traj|trajectory)(_?(ids?|idx|index|number))?", re.IGNORECASE)


def from_parquet(
    table: Table,
    path: str | os.PathLike[str],
    *,
    drop: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    transform: Transform | None = None,
    in_order: bool = False,
    must_fit: bool = True,
) -> int:
    """Writes a frame for each row of a file, or of a folder's files, and returns how many.

    A file from `to_parquet` gets its links and priorities back. Other rows are linked by
    "collector/traj_ids", or else by their observations.

    Args:
        drop: The file's columns to leave out. "info" stands for all under it.
        rename: From the file's names to the table's, such as `{"reward": "next/reward"}`.
        transform: Then gets each batch as a dict of arrays, and returns the columns to write.
        in_order: Declares that each row is the step after the row before, until an end flag.
        must_fit: Refuses data for which the table would evict frames or make the import wait.
    """
    source, drop = Path(path).expanduser().absolute(), names_to_drop(drop)
    with Import(table, source.name, transform, must_fit) as job:
        parts = parts_of(source)
        total = sum(part.rows for part in parts)
        job.check_room(total)
        with job.writing(total):
            for part in parts:
                job.place = os.path.relpath(part.path, source) if source.is_dir() else None
                for frames in frames_of(part, drop):
                    frames = job.prepared(_renamed(frames, rename or {}))
                    is_declared = IDS in frames or PREVIOUS_KEY in frames
                    if not is_declared and not job.written:
                        _warn_of_unused_ids(frames)
                    _check_links(frames)
                    job.write(frames, in_order or is_declared)
    return job.written


def _renamed(frames: Frames, rename: Mapping[str, str]) -> Frames:
    if unknown := sorted(rename.keys() - frames.keys()):
        raise InvalidArgument(f"rename names {unknown}, but the columns are {list(frames)}")
    renamed = {rename.get(name, name): column for name, column in frames.items()}
    if len(renamed) < len(frames):
        raise InvalidArgument(f"rename gives two of the columns {list(frames)} one name")
    return renamed


def _warn_of_unused_ids(frames: Frames) -> None:
    for name in filter(_LIKE_IDS.fullmatch, frames):
        warnings.warn(
            f"column {quote(name)} does not keep episodes apart; if it holds their ids, pass "
            f"rename={{{name!r}: {IDS!r}}}",
            stacklevel=3,
        )


def _check_links(frames: Frames) -> None:
    """Editing a file can break them in ways that a table would not see."""
    if PREVIOUS_KEY not in frames:
        return
    keys, previous = frames.get(KEY), frames[PREVIOUS_KEY]
    # Floats cannot tell such large numbers apart.
    if keys is None or FIRST not in frames or not keys.dtype == previous.dtype == np.int64:
        raise InvalidArgument(
            f"its links need {quote(KEY)} and {quote(PREVIOUS_KEY)} as int64, and {quote(FIRST)}; "
            "drop=['sample'] does without them"
        )
    _, rows, next_rows = np.intersect1d(keys, previous, return_indices=True)
    if (rows > next_rows).any():
        raise InvalidArgument(
            f"some rows come before the steps that they follow; sort them by {quote(KEY)}"
        )
