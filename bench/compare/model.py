"""What a workload is made of."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

# Flags are checked against the workloads before anything is installed.
if TYPE_CHECKING:
    from compare.measuring import Reading


class Unit(enum.Enum):
    FRAMES_A_SECOND = "frames/s"
    MICROSECONDS = "µs"
    SECONDS = "s"
    BYTES = "bytes"

    def of(self, reading: Reading) -> float:
        return {
            Unit.FRAMES_A_SECOND: reading.amount / reading.seconds,
            Unit.MICROSECONDS: 1e6 * reading.seconds / reading.amount,
            Unit.SECONDS: reading.seconds,
            Unit.BYTES: reading.amount,
        }[self]

    def merit(self, reading: Reading) -> float:
        """More is better."""
        return self.of(reading) if self is Unit.FRAMES_A_SECOND else 1 / self.of(reading)


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    # "module.function" under sides/, which gets `share` and the options.
    function: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Whose environment it runs in.
    peer: str | None = None
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_forebay(self) -> bool:
        return self.function.startswith("forebay")


@dataclasses.dataclass(frozen=True)
class Target:
    """How many times as good a side is to be as the best of those whose labels match `against`."""

    against: str
    at_least: float
    side: str = "Forebay"


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    title: str
    unit: Unit
    sides: Sequence[Side]
    targets: Sequence[Target] = ()
    # For one whose turns are long.
    most_runs: int | None = None
    # The most that Forebay's figure may be, where the target is no ratio.
    at_most: float | None = None

    def cut_down(self, share: float) -> Workload:
        """With fewer rows, workers and updates than its labels say, no target applies."""
        if share == 1:
            return self
        title = f"{self.title}, cut down by --share {share:g}"
        return dataclasses.replace(self, title=title, targets=(), at_most=None)
