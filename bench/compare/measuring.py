"""Times one turn of a side, in its own process, and counts what all of its processes used."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import psutil

Result = TypeVar("Result")


class WrongData(Exception):
    """A fast wrong answer."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise WrongData(what)


@dataclasses.dataclass
class Reading:
    # Frames, samples or bytes, as the workload counts.
    amount: float
    seconds: float
    cpu_seconds: float
    # What a virtual machine's host kept from it, over all cores.
    stolen_seconds: float
    # The sum of each process's own peak, so pages that they share count more than once.
    peak_bytes: int | None
    # Of one call, where the trainer makes calls.
    p50_seconds: float | None = None
    p99_seconds: float | None = None


# Takes the seconds to run for. Between calls, a side uses no processor time.
Turn: TypeAlias = Callable[[float], Reading]


def memory_of(pid: int, field: str) -> int:
    """0 for a process that has ended."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0


class Meter:
    """Runs from when it is made, for this process and all under it."""

    def __init__(self) -> None:
        self._cpu, self._stolen = self._cpu_so_far(), psutil.cpu_times().steal
        self._began = time.perf_counter()

    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def read(self, amount: float, latencies: Sequence[float] = ()) -> Reading:
        seconds, cpu = self.seconds(), self._cpu_so_far() - self._cpu
        stolen = psutil.cpu_times().steal - self._stolen
        peak = sum(memory_of(process.pid, "VmHWM") for process in self._processes())
        percentiles = np.percentile(latencies, [50, 99]).tolist() if latencies else []
        return Reading(amount, seconds, cpu, stolen, peak, *percentiles)

    @staticmethod
    def _processes() -> list[psutil.Process]:
        return [psutil.Process(), *psutil.Process().children(recursive=True)]

    def _cpu_so_far(self) -> float:
        total = 0.0
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                # Its own user and system time, and those of its children that have ended.
                total += sum(process.cpu_times()[:4])
        return total


def timed(
    call: Callable[[], Result],
    check: Callable[[Result], object],
    amount: float | Callable[[Result], float] = 1,
    finish: Callable[[], object] = lambda: None,
) -> Turn:
    """Calls again and again. `finish` waits for what the calls left undone, and is timed too."""

    def turn(seconds: float) -> Reading:
        # This uses up whatever was prefetched while other sides had their turns.
        warming = Meter()
        check(call())
        while warming.seconds() < seconds / 4:
            call()
        finish()

        total, meter = 0.0, Meter()
        times = [time.perf_counter()]
        while True:
            result = call()
            total += amount(result) if callable(amount) else amount
            times.append(time.perf_counter())
            if times[-1] - times[0] >= seconds:
                break
        finish()
        reading = meter.read(total, np.diff(times).tolist())
        check(result)
        return reading

    return turn
