"""A ring of NumPy arrays, in the trainer's own process."""

from collections.abc import Iterator

import numpy as np

from compare import rows
from compare.measuring import Turn, timed


def uniform(share: float, kind: str, reuse: bool = False) -> Iterator[Turn]:
    """With `reuse`, every sample overwrites the last, which leaves only the bare gather."""
    capacity, size = rows.capacity(kind, share), rows.SAMPLED[kind]
    sample = rows.make(kind, np.arange(size))
    ring = {name: np.empty((capacity, *a.shape[1:]), a.dtype) for name, a in sample.items()}
    first = 0
    for part in rows.filling(kind, capacity):
        for name, array in part.items():
            ring[name][first : first + len(array)] = array
        first += len(part["action"])
    random = np.random.default_rng(0)

    def draw() -> rows.Columns:
        picks = random.integers(capacity, size=size)
        return {
            # In any other mode, `take` gathers into a buffer of its own first.
            name: column.take(picks, 0, sample[name] if reuse else None, mode="clip")
            for name, column in ring.items()
        }

    yield timed(draw, rows.Checker(kind).rows)
