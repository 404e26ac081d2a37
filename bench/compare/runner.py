"""Starts the sides of a workload, and gives them turns."""

import contextlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compare import peers
from compare.measuring import Reading
from compare.model import Side
from compare.places import ROOT


def command_of(side: Side, share: float) -> list[str]:
    python = str(peers.python_of(side.peer))
    offline = [python, "-m", "compare.offline"] if side.peer == "reverb" else []
    options = json.dumps({"share": share, **side.options})
    return [*offline, python, "-m", "compare.host", side.function, options]


class _Running:
    """One side's process. What it prints goes to `log`."""

    def __init__(self, side: Side, share: float, log: Path) -> None:
        self._label, self._log = side.label, log
        # The SAC example imports the package, of which a peer's side calls nothing.
        folders = [ROOT / name for name in ("bench", "examples", "python", "build/python")]
        with log.open("w") as printed:
            self._process = subprocess.Popen(
                command_of(side, share),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                env={**os.environ, **side.variables, "PYTHONPATH": ":".join(map(str, folders))},
                text=True,
            )

    def answer(self) -> Any:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return json.loads(line)
        printed = self._log.read_text(errors="replace")[-3000:]
        raise SystemExit(f"{self._label} failed. The end of {self._log}:\n{printed}")

    def turn(self, seconds: float) -> Reading:
        print(seconds, file=self._process.stdin, flush=True)
        return Reading(**self.answer())

    def close(self) -> None:
        try:
            self._process.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def alternate(
    sides: Sequence[Side], runs: int, seconds: float, share: float, logs: Path
) -> dict[str, list[Reading]]:
    """Each run gives every side one turn, since a machine's speed drifts."""
    logs.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        running = {
            side.label: stack.enter_context(
                contextlib.closing(_Running(side, share, logs / f"{number}-{side.function}.log"))
            )
            for number, side in enumerate(sides)
        }
        for process in running.values():
            process.answer()
        readings: dict[str, list[Reading]] = {label: [] for label in running}
        for _ in range(runs):
            for label, process in running.items():
                readings[label].append(process.turn(seconds))
        return readings
