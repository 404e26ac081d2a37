"""Processes that write to a table at a steady rate, and only when they are told to."""

import contextlib
import itertools
import multiprocessing
import time
from multiprocessing.connection import Connection

import forebay
from gpu_trainer.rows import Rows
from gpu_trainer.workloads import WORKERS, Workload

IDS_OF_A_WORKER = 2**28


def _work(address: str, table_name: str, work: Workload, first: int, orders: Connection) -> None:
    rows, firsts = Rows(work.kind, work.envs), itertools.count(first, work.envs)
    with forebay.connect(address) as client, contextlib.suppress(EOFError):
        table, written = client.table(table_name), 0
        while True:
            orders.send(written)
            orders.recv()
            written, due = 0, time.monotonic()
            for first in firsts:
                table.add_step(rows.between(first, first + work.envs), timeout=60)
                written += work.envs
                due += work.envs * WORKERS / work.write_rate
                if orders.poll(max(0, due - time.monotonic())):
                    break
            orders.recv()


class Feed:
    """What writes to a side during its turns. This one writes nothing."""

    def start(self) -> None:
        pass

    def step(self) -> None:
        """The trainer calls it before each round of updates."""

    def stop(self) -> int:
        """Returns the rows written since `start`."""
        return 0

    def close(self) -> None:
        pass


class Workers(Feed):
    """They rest between turns, so that the daemon takes none of the GPU from another side."""

    def __init__(self, address: str, table_name: str, work: Workload) -> None:
        # A fork could use neither gRPC nor CUDA.
        context = multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for index in range(WORKERS):
            ours, theirs = context.Pipe()
            arguments = address, table_name, work, work.capacity + index * IDS_OF_A_WORKER, theirs
            self._processes.append(context.Process(target=_work, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()
        self._written()

    def start(self) -> None:
        for pipe in self._pipes:
            pipe.send("start")

    def stop(self) -> int:
        for pipe in self._pipes:
            pipe.send("stop")
        return self._written()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def _written(self) -> int:
        return sum(pipe.recv() for pipe in self._pipes)
