"""cpprb's buffers, in the trainer's own process."""

from collections.abc import Iterator
from typing import Any

import cpprb
import numpy as np

from compare import rows
from compare.measuring import Turn, timed


def _filled(make: Any, kind: str, share: float, **options: Any) -> Any:
    capacity, row = rows.capacity(kind, share), rows.make(kind, np.arange(1))
    columns = {name: {"shape": a.shape[1:] or 1, "dtype": a.dtype} for name, a in row.items()}
    buffer = make(capacity, columns, **options)
    for part in rows.filling(kind, capacity):
        buffer.add(**part)
    return buffer


def uniform(share: float, kind: str) -> Iterator[Turn]:
    buffer, checker = _filled(cpprb.ReplayBuffer, kind, share), rows.Checker(kind)
    yield timed(
        lambda: buffer.sample(rows.SAMPLED[kind]),
        # It gives a scalar an axis.
        lambda sample: checker.rows(sample | {"action": sample["action"].squeeze()}),
    )


def prioritized(share: float) -> Iterator[Turn]:
    buffer = _filled(cpprb.PrioritizedReplayBuffer, "small", share, alpha=rows.ALPHA)
    checker = rows.Checker("small")

    def sample_and_update() -> Any:
        sample = buffer.sample(rows.SAMPLED["small"], rows.BETA)
        buffer.update_priorities(sample["indexes"], rows.PRIORITIES)
        return sample

    yield timed(sample_and_update, lambda s: checker.weighted(s | {"sample/weight": s["weights"]}))
