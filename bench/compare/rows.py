"""The rows that replay buffers are given. Each holds its number, from which the rest follows."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from compare.measuring import require

Columns: TypeAlias = dict[str, NDArray[Any]]

EPISODE = 200
SLICES, SLICE_LENGTH = 16, 64
ALPHA, BETA = 0.6, 0.4
STORED = {"small": 1_000_000, "pixel": 50_000}
SAMPLED = {"small": 256, "pixel": 32}
WRITTEN = {"small": 1024, "pixel": 32}
# Below the 1 that new rows get, so that an update shows in the weights.
PRIORITIES = np.linspace(0.1, 0.9, SAMPLED["small"], dtype=np.float32)
_PATTERNS = 251


def capacity(kind: str, share: float) -> int:
    """A whole number of episodes."""
    return max(1, round(STORED[kind] * share / EPISODE)) * EPISODE


@functools.cache
def _patterns(kind: str) -> tuple[NDArray[Any], NDArray[Any]]:
    random = np.random.default_rng(0)
    if kind == "small":
        return random.random((_PATTERNS, 17), np.float32), random.random((_PATTERNS, 6), np.float32)
    # A plain background with a few patches, which compresses as a game's screen does.
    patches = random.integers(0, 256, (_PATTERNS, 4, 21, 21), np.uint8)
    patches[random.random(patches.shape) < 0.9] = 87
    return patches.repeat(4, axis=2).repeat(4, axis=3), random.integers(0, 6, _PATTERNS)


def make(kind: str, numbers: NDArray[np.int64]) -> Columns:
    observations, actions = _patterns(kind)
    ends = (numbers % EPISODE == EPISODE - 1)[..., None]
    return {
        "observation": observations[numbers % _PATTERNS],
        "action": actions[numbers % _PATTERNS],
        "next/observation": observations[(numbers + 1) % _PATTERNS],
        "next/reward": numbers.astype(np.float32)[..., None],
        "next/terminated": ends,
        "next/truncated": np.zeros_like(ends),
        "next/done": ends.copy(),
    }


def row_bytes(kind: str) -> int:
    return sum(column.nbytes for column in make(kind, np.arange(1)).values())


def filling(kind: str, count: int) -> Iterator[Columns]:
    piece = 16 * WRITTEN[kind]
    for first in range(0, count, piece):
        yield make(kind, np.arange(first, min(first + piece, count)))


class Writes:
    """Gives out rows to write, round and round, in the form that `prepare` gave them beforehand."""

    def __init__(self, kind: str, share: float, prepare: Callable[[Columns], Any] = dict) -> None:
        self._size, self._filled, self._given = WRITTEN[kind], capacity(kind, share), 0
        # The last ends an episode.
        firsts = range(0, np.lcm(self._size, EPISODE), self._size)
        self._parts = [prepare(make(kind, np.arange(at, at + self._size))) for at in firsts]

    def next(self) -> Any:
        self._given += 1
        return self._parts[(self._given - 1) % len(self._parts)]

    def check(self, inserted: int) -> None:
        """`inserted` is the buffer's own count, with the rows that first filled it."""
        due = self._filled + self._given * self._size
        require(inserted == due, f"{due} rows were written, and {inserted} inserted")


class Priorities:
    """What a full table's priorities must be. Its keys are consecutive."""

    def __init__(self, share: float) -> None:
        self._values = np.ones(capacity("small", share), np.float32)

    def update(self, keys: NDArray[np.int64]) -> None:
        self._values.put(keys % len(self._values), PRIORITIES)

    def check(self, sample: Mapping[str, Any]) -> None:
        masses = self._values.astype(np.float64) ** ALPHA
        due = masses[sample["sample/key"] % len(masses)] / masses.sum()
        right = np.allclose(sample["sample/probability"], due, rtol=1e-4, atol=0)
        require(right, "a probability does not follow from the updates")


def _numbers_in(sample: Mapping[str, Any]) -> NDArray[np.int64]:
    return np.asarray(sample["next/reward"])[..., 0].astype(np.int64)


class Checker:
    """Of one side's samples."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._previous: NDArray[np.int64] | None = None

    def rows(self, sample: Mapping[str, Any], shape: tuple[int, ...] | None = None) -> None:
        numbers = _numbers_in(sample)
        require(numbers.shape == (shape or (SAMPLED[self._kind],)), "a sample has the wrong shape")
        for name, expected in make(self._kind, numbers).items():
            require(np.array_equal(sample[name], expected), f"a sample's {name} is wrong")
        require(numbers.min() < numbers.max(), "a sample is of one row")
        previous, self._previous = self._previous, numbers
        require(previous is None or (previous != numbers).any(), "a sample came twice")

    def weighted(self, sample: Mapping[str, Any]) -> None:
        updated = self._previous is not None
        self.rows(sample)
        weights = np.asarray(sample["sample/weight"])
        require(((weights > 0) & (weights < 1.001)).all(), "a weight is out of range")
        require(not updated or weights.min() < 0.99, "updates of priorities had no effect")

    def slices(self, sample: Mapping[str, Any]) -> None:
        self.rows(sample, (SLICES, SLICE_LENGTH))
        require((np.diff(_numbers_in(sample)) == 1).all(), "a slice skips a step")
        require(not np.asarray(sample["next/done"])[:, :-1].any(), "a slice spans two episodes")
