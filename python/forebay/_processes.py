"""Runs a job's workers on this machine."""

import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO

from forebay import _core
from forebay._process.job import Job

_BOOTSTRAP = Path(__file__).parent / "_process" / "bootstrap.py"


def nameless_file() -> IO[bytes]:
    """Nothing is left on disk however this process ends, and only this user can read it."""
    return tempfile.TemporaryFile(prefix="forebay")


def path_for_children(file: IO[bytes]) -> str:
    file.flush()
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


class Processes:
    """`name` gives them the identities, and so the positions, of an earlier one of that name."""

    def __init__(self, job: Job, count: int, max_restarts: int, name: str | None = None) -> None:
        job_file = nameless_file()
        self._close_job_file = weakref.finalize(self, job_file.close)
        try:
            job.write(job_file)
            self._supervisor = _core.Supervisor.start(
                [sys.executable, str(_BOOTSTRAP), path_for_children(job_file)],
                count,
                max_restarts,
                job.server,
                job.collector,
                job.connect_timeout,
                job.connection,
                name,
                job.for_evaluation,
            )
        except BaseException:
            self._close_job_file()
            raise

    def pids(self) -> list[int]:
        return self._supervisor.pids()

    def describe(self) -> str:
        return f"pids={self.pids()}"

    def wait(self, timeout: float | None) -> None:
        self._supervisor.wait(timeout)

    def close(self) -> None:
        self._supervisor.close()
        self._close_job_file()
