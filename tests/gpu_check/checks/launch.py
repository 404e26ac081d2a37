"""Runs a step's program under a time limit, with its output in a log."""

import contextlib
import os
import signal
import subprocess
import time
from typing import NamedTuple


class StepFailed(Exception):
    pass


class Finished(NamedTuple):
    log: str
    # Empty if it exited with 0.
    problem: str

    def check(self):
        if self.problem:
            raise StepFailed("\n".join([self.problem, *self.log.strip().splitlines()[-6:]]))
        return self.log


class Launcher:
    def __init__(self, logs, environment, deadline):
        self.logs = logs
        self.environment = environment
        self._deadline = deadline

    def run(self, name, seconds, *command):
        seconds = min(seconds, self._deadline - time.monotonic())
        if seconds <= 0:
            raise StepFailed("earlier steps used up the time")
        path = self.logs / f"{name}.log"
        # A file and not a pipe, which a process that is left behind would keep open.
        with path.open("wb") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.logs,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            problem = describe_exit(process.wait(seconds))
        except subprocess.TimeoutExpired:
            problem = f"did not end within {seconds:.0f} s"
        finally:
            # Daemons and workers are in other groups, but end with their parent.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # One that is stuck in the driver may never be reaped.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
        return Finished(path.read_text(errors="replace"), problem and f"{problem}; see {path.name}")


def describe_exit(code):
    if code < 0:
        return f"ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with {code}" if code else ""
