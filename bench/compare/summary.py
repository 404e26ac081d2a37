"""From readings to figures and verdicts, as they go into the JSON file."""

import dataclasses
import fnmatch
import statistics
from collections.abc import Iterable
from typing import Any

from compare.measuring import Reading
from compare.model import Target, Unit, Workload

Readings = dict[str, list[Reading]]


def _median(values: Iterable[float | None], scale: float = 1) -> float | None:
    known = [value for value in values if value is not None]
    return scale * statistics.median(known) if known else None


def _figures(unit: Unit, readings: list[Reading]) -> dict[str, Any]:
    return {
        "median": _median(map(unit.of, readings)),
        "p50_us": _median((reading.p50_seconds for reading in readings), 1e6),
        "p99_us": _median((reading.p99_seconds for reading in readings), 1e6),
        "cores": _median(reading.cpu_seconds / reading.seconds for reading in readings),
        "peak_mb": readings[-1].peak_bytes and readings[-1].peak_bytes / 1e6,
        "runs": [dataclasses.asdict(reading) for reading in readings],
    }


def _verdict(unit: Unit, target: Target, readings: Readings) -> dict[str, Any] | None:
    """Against the rival that is hardest to beat. Ratios are taken within each run."""
    ratios = {
        label: [
            unit.merit(ours) / unit.merit(theirs)
            for ours, theirs in zip(readings[target.side], runs, strict=True)
        ]
        for label, runs in readings.items()
        if fnmatch.fnmatchcase(label, target.against)
    }
    if not ratios:
        return None
    rival = min(ratios, key=lambda label: statistics.median(ratios[label]))
    ratio = statistics.median(ratios[rival])
    return {
        "side": target.side,
        "against": rival,
        "ratio": ratio,
        "range": [min(ratios[rival]), max(ratios[rival])],
        "at_least": target.at_least,
        "met": ratio >= target.at_least,
    }


def summarise(workload: Workload, readings: Readings) -> dict[str, Any]:
    verdicts = (_verdict(workload.unit, target, readings) for target in workload.targets)
    return {
        "title": workload.title,
        "unit": workload.unit.value,
        "more_is_better": workload.unit is Unit.FRAMES_A_SECOND,
        "at_most": workload.at_most,
        "stolen_cores": _median(
            r.stolen_seconds / r.seconds for runs in readings.values() for r in runs
        ),
        "sides": {label: _figures(workload.unit, runs) for label, runs in readings.items()},
        "targets": [verdict for verdict in verdicts if verdict is not None],
    }
