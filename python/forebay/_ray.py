"""Runs a job's workers on a Ray cluster.

Each worker is the child of one Ray task, which fails when it does, so that Ray's retries are its
restarts. As a child it has its own math threads and signals, and someone to say what killed it.
"""

import concurrent.futures
import contextlib
import dataclasses
import math
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from forebay import _core
from forebay._checks import quote
from forebay._process.job import Job
from forebay._processes import Processes, nameless_file, path_for_children
from forebay.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Timeout,
    WorkerError,
)

_OWN_OPTIONS = ("max_retries", "retry_exceptions", "num_returns")
_TLS_FILES = ("tls_ca", "tls_cert", "tls_key")
_EVERY_INTERFACE = ("0.0.0.0", "[::]")
# A task gives its worker three of them.
_CLOSE_SECONDS = 10
_TICK_SECONDS = 0.1


def _connected_ray() -> Any:
    """Unasked, Ray would start a cluster of its own at the first call."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        raise FailedPrecondition('backend="ray" needs a cluster; call ray.init() first')
    return ray


def address_for_cluster(address: str) -> str:
    """The daemon's address for workers on any node, from this process's own."""
    ray = _connected_ray()
    here = ray.util.get_node_ip_address()
    host, _, port = address.rpartition(":")
    if host in _EVERY_INTERFACE:
        return f"[{here}]:{port}" if ":" in here else f"{here}:{port}"
    others = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]} - {here}
    if others and _core.is_loopback(address):
        raise InvalidArgument(
            f"the daemon is at {quote(address)}, which the Ray node {min(others)} cannot reach. "
            "Have it listen on an address that they can, and connect to that or give it as server="
        )
    return address


def _task_options(job: Job, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"ray_options must be a dict, not {type(given).__name__}")
    options = {
        "name": f"forebay worker of {quote(job.collector)}",
        "num_cpus": job.num_threads,
        "scheduling_strategy": "SPREAD",
        **(given or {}),
    }
    for name in _OWN_OPTIONS:
        if name in options:
            raise InvalidArgument(f"ray_options cannot have {name}; for restarts, use max_restarts")
    if job.policy_device.startswith("cuda") and not options.get("num_gpus"):
        raise InvalidArgument(
            'a policy on a GPU needs Ray to set one aside: give ray_options={"num_gpus": 0.25}, '
            "or another share"
        )
    return options


def _work(job: Job, tls_files: dict[str, bytes], name: str) -> None:
    """The task. Cancelling it raises KeyboardInterrupt here."""
    with contextlib.ExitStack() as stack:
        # A node started in a script's background ignores SIGINT, and so would never be cancelled.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, handler or signal.SIG_IGN)
        for option, content in tls_files.items():
            file = stack.enter_context(nameless_file())
            file.write(content)
            setattr(job.connection, option, path_for_children(file))
        with contextlib.closing(Processes(job, 1, 0, name)) as process:
            process.wait(None)


class RayTasks:
    """`status` gives the collector's. `address` is the daemon's for this process."""

    def __init__(
        self,
        job: Job,
        count: int,
        max_restarts: int,
        *,
        options: object,
        address: str,
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self._ray = _connected_ray()
        self._status = status
        self._owner = os.getpid()
        self._closing = False
        self._failure: Error | None = None
        self._ended = threading.Event()
        options = _task_options(job, options)
        try:
            task = self._ray.remote(_work).options(
                max_retries=max_restarts, retry_exceptions=[WorkerError], **options
            )
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"ray_options: {error}") from None

        group = secrets.token_hex(8)
        names = [f"{group}-{index}" for index in range(count)]
        self._enrolment = _core.Enrolment.start(
            names, address, job.collector, job.connect_timeout, job.connection
        )
        self._tasks: list[Any] = []
        try:
            self._submit(task, dataclasses.replace(job, replaced_if_lost=max_restarts > 0), names)
        except BaseException:
            self._cancel(force=True)
            for identity in self._enrolment.identities:
                self._enrolment.report_end(identity, None)
            raise
        futures = [task.future() for task in self._tasks]
        threading.Thread(target=self._watch, args=[futures], daemon=True).start()

    def pids(self) -> list[int]:
        if self._ended.is_set():
            return []
        own = set(self._enrolment.identities)
        try:
            workers = self._status()["workers"]
        except NotFound:
            return []
        return [
            worker["pid"]
            for worker in workers
            if worker["identity"] in own
            and worker["pid"]
            and worker["state"] not in ("dead", "left")
        ]

    def describe(self) -> str:
        return "backend='ray'"

    def wait(self, timeout: float | None) -> None:
        limit = math.inf if timeout is None else timeout
        if not limit >= 0:
            raise InvalidArgument(f"timeout is {timeout}; it must be 0 or more seconds")
        if not self._await_end(limit):
            raise Timeout(f"timed out after {timeout} s waiting for the workers to end")
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        if self._closing or os.getpid() != self._owner:
            return
        self._closing = True
        for force in False, True:
            self._cancel(force)
            if self._await_end(_CLOSE_SECONDS):
                return

    def _submit(self, task: Any, job: Job, names: list[str]) -> None:
        """Other nodes have neither this one's files nor its environment."""
        given = job.connection
        tls_files = {
            option: Path(path).read_bytes()
            for option in _TLS_FILES
            if (path := getattr(given, option)) is not None
        }
        connection = given.with_token(_core.worker_token(job.server, given), None)
        shared = self._ray.put(dataclasses.replace(job, connection=connection))
        for name in names:
            self._tasks.append(task.remote(shared, tls_files, name))

    def _cancel(self, force: bool) -> None:
        if self._ray.is_initialized():
            for task in self._tasks:
                self._ray.cancel(task, force=force)

    def _await_end(self, timeout: float) -> bool:
        """`ray.shutdown` ends the tasks, and leaves their futures unanswered."""
        deadline = time.monotonic() + timeout
        while self._ray.is_initialized() and not self._ended.is_set():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self._ended.wait(min(left, _TICK_SECONDS))
        return True

    def _watch(self, futures: list[concurrent.futures.Future[None]]) -> None:
        """Only the tasks' owner learns that Ray has given one up; the daemon waits till then."""
        identities = dict(zip(futures, self._enrolment.identities, strict=True))
        for future in concurrent.futures.as_completed(futures):
            error = future.exception()
            untold = None if error is None or self._closing else self._note_failure(error)
            self._enrolment.report_end(identities[future], untold)
        self._ended.set()

    def _note_failure(self, error: BaseException) -> str | None:
        """Returns the cause, unless the task has told the daemon of it."""
        cause = getattr(error, "cause", None) or error
        text = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        if isinstance(cause, FailedPrecondition):
            self._failure = self._failure or cause
        else:
            self._failure = self._failure or WorkerError(f"Ray has given a worker up: {text}")
        is_told = isinstance(cause, WorkerError | FailedPrecondition)
        return None if is_told else f"Ray has given it up: {text}"
