"""The bare operations of bench/ceilings/."""

import dataclasses
import subprocess
from collections.abc import Iterator

from compare import rows
from compare.measuring import Meter, Reading, Turn
from compare.places import ROOT


def _rate_of(operation: str, scale: float = 1) -> Turn:
    def turn(seconds: float) -> Reading:
        meter = Meter()
        command = [str(ROOT / "build/bin/forebay_bench_ceilings"), operation, str(seconds)]
        rate = scale * float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        # Its processes have ended, and the peak would be that of this one.
        return dataclasses.replace(meter.read(rate * meter.seconds()), peak_bytes=None)

    return turn


def loops(share: float) -> Iterator[Turn]:
    yield _rate_of("loops")


def stream(share: float) -> Iterator[Turn]:
    """In batches of pixel rows."""
    yield _rate_of("stream", 1 / (rows.SAMPLED["pixel"] * rows.row_bytes("pixel")))
