"""Rows whose every value follows from an id that their observation carries.

Writers make them with NumPy and trainers with torch, so this imports no torch.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

Kind = Literal["small", "pixel"]
Columns = dict[str, Any]

ACTIONS = 6
SMALL_WIDTH = 17
PIXEL_SHAPE = (4, 84, 84)
# A prime, so that no stride between ids brings the same pattern back soon.
PATTERNS = 1021


class Rows:
    """The step after id i is i + `envs`. `convert` takes arrays to the library that is wanted."""

    def __init__(self, kind: Kind, envs: int, convert: Callable[[Any], Any] = np.asarray) -> None:
        self.envs = envs
        self.convert = convert
        random = np.random.default_rng(0)
        levels: Any
        actions: Any
        if kind == "pixel":
            self._shape: tuple[int, ...] = PIXEL_SHAPE
            levels = np.arange(256, dtype=np.uint8)
            actions = random.integers(ACTIONS, size=PATTERNS)
        else:
            self._shape = (SMALL_WIDTH,)
            levels = np.arange(256, dtype=np.float32) / 256
            actions = random.random((PATTERNS, ACTIONS), np.float32)
        digits = random.integers(256, size=(PATTERNS, np.prod(self._shape)), dtype=np.uint8)
        terminated, truncated = random.random((2, PATTERNS, 1)) < 1 / 400
        others = {
            "action": actions,
            "next/reward": random.random((PATTERNS, 1), np.float32),
            "next/terminated": terminated,
            "next/truncated": truncated,
            "next/done": terminated | truncated,
        }
        self._others = {name: convert(values) for name, values in others.items()}
        self._levels, self._patterns = convert(levels), convert(levels[digits])
        self._shifts = convert(np.arange(0, 32, 8))

    def observations(self, ids: Any) -> Any:
        flat = self._patterns[ids % PATTERNS]
        flat[:, :4] = self._levels[(ids[:, None] >> self._shifts) & 255]
        return flat.reshape(-1, *self._shape)

    def ids_in(self, observations: Any) -> Any:
        """Only for tensors."""
        digits = observations.flatten(1)[:, :4] / self._levels[1]
        return (digits.long() << self._shifts).sum(1)

    def outcomes(self, ids: Any) -> Columns:
        """All but the observations."""
        patterns = ids % PATTERNS
        return {name: values[patterns] for name, values in self._others.items()}

    def of(self, ids: Any) -> Columns:
        return {
            "observation": self.observations(ids),
            "next/observation": self.observations(ids + self.envs),
            **self.outcomes(ids),
        }

    def between(self, first: int, end: int) -> Columns:
        return self.of(self.convert(np.arange(first, end)))

    def in_parts(self, count: int, part: int) -> Iterator[Columns]:
        return (self.between(first, min(first + part, count)) for first in range(0, count, part))
