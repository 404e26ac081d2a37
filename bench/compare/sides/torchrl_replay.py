"""TorchRL's replay buffers, in the trainer's own process."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, PrioritizedSampler, ReplayBuffer, SliceSampler

from compare import rows
from compare.measuring import Meter, Reading, Turn, memory_of, timed


def columns_of(data: TensorDict) -> dict[str, Any]:
    leaves = data.items(include_nested=True, leaves_only=True)
    return {key if isinstance(key, str) else "/".join(key): value for key, value in leaves}


def _tensordict(columns: rows.Columns) -> TensorDict:
    nested = {tuple(name.split("/")): torch.from_numpy(array) for name, array in columns.items()}
    return TensorDict(nested, [len(columns["action"])])


def _viewed(columns: dict[str, Any], dtype: torch.dtype, shape: tuple[int, ...]) -> dict[str, Any]:
    """The same memory, with the images as another dtype."""
    images = (name for name in columns if name.endswith("observation"))
    return columns | {
        name: torch.as_tensor(columns[name]).flatten(1).view(dtype).view(-1, *shape).numpy()
        for name in images
    }


def _filled(
    kind: str, share: float, threads: int, wide: bool = False, **options: Any
) -> ReplayBuffer:
    torch.set_num_threads(threads)
    capacity = rows.capacity(kind, share)
    buffer = ReplayBuffer(storage=LazyTensorStorage(capacity), **options)
    for part in rows.filling(kind, capacity):
        buffer.extend(
            _tensordict(_viewed(part, torch.int64, (4 * 84 * 84 // 8,)) if wide else part)
        )
    return buffer


def uniform(
    share: float, kind: str, threads: int = 1, wide: bool = False, **options: Any
) -> Iterator[Turn]:
    """With `wide`, pixels are stored as int64, of which torch copies eight bytes at a time."""
    buffer = _filled(kind, share, threads, wide, batch_size=rows.SAMPLED[kind], **options)
    checker = rows.Checker(kind)

    def check(sample: TensorDict) -> None:
        columns = columns_of(sample)
        checker.rows(_viewed(columns, torch.uint8, (4, 84, 84)) if wide else columns)

    yield timed(buffer.sample, check)


def prioritized(share: float, threads: int = 1, **options: Any) -> Iterator[Turn]:
    sampler = PrioritizedSampler(rows.capacity("small", share), rows.ALPHA, rows.BETA)
    buffer = _filled(
        "small", share, threads, sampler=sampler, batch_size=rows.SAMPLED["small"], **options
    )
    priorities, checker = torch.from_numpy(rows.PRIORITIES), rows.Checker("small")

    def sample_and_update() -> tuple[TensorDict, Any]:
        sample, info = buffer.sample(return_info=True)
        buffer.update_priority(info["index"], priorities)
        return sample, info["priority_weight"]

    yield timed(
        sample_and_update,
        lambda drawn: checker.weighted(columns_of(drawn[0]) | {"sample/weight": drawn[1]}),
    )


def slices(share: float, threads: int = 1, **options: Any) -> Iterator[Turn]:
    sampler = SliceSampler(
        slice_len=rows.SLICE_LENGTH, end_key=("next", "done"), truncated_key=None, init_key=None
    )
    size = rows.SLICES * rows.SLICE_LENGTH
    buffer = _filled("small", share, threads, sampler=sampler, batch_size=size, **options)
    parts, checker = rows.Writes("small", share, _tensordict), rows.Checker("small")

    def write_and_sample() -> TensorDict:
        buffer.extend(parts.next())
        return buffer.sample()

    def check(sample: TensorDict) -> None:
        parts.check(buffer.write_count)
        checker.slices(columns_of(sample.view(rows.SLICES, -1)))

    yield timed(write_and_sample, check)


def frame_memory(share: float) -> Iterator[Turn]:
    """It stores whole stacks, so their content does not matter."""

    def turn(_seconds: float) -> Reading:
        meter, before = Meter(), memory_of(os.getpid(), "VmRSS")
        buffer = _filled("pixel", share, 1)
        reading = meter.read((memory_of(os.getpid(), "VmRSS") - before) / len(buffer))
        rows.Checker("pixel").rows(columns_of(buffer.sample(rows.SAMPLED["pixel"])))
        return reading

    yield turn
