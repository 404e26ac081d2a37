"""Writes that the trainer's own thread makes."""

import itertools
import time

import torch

from gpu_trainer.learners import captured
from gpu_trainer.replays import Replay
from gpu_trainer.rows import Rows
from gpu_trainer.workers import Feed
from gpu_trainer.workloads import Workload


class Uploads(Feed):
    """A peer's stand-in for workers: as many rows a second, ready in pinned memory."""

    # Fewer and larger writes than the workers make, which favours the peer.
    A_SECOND = 50

    def __init__(self, replay: Replay, work: Workload, device: torch.device) -> None:
        self._replay, self._rate = replay, work.write_rate
        self._count = max(work.envs, int(work.write_rate / self.A_SECOND))
        rows = Rows(work.kind, work.envs, torch.from_numpy)
        firsts = range(work.capacity, work.capacity + 8 * self._count, self._count)
        parts = [rows.between(first, first + self._count) for first in firsts]
        if device.type == "cuda":
            parts = [{name: part[name].pin_memory() for name in part} for part in parts]
        self._parts = itertools.cycle(parts)
        self.start()

    def start(self) -> None:
        self._began, self._written = time.perf_counter(), 0

    def step(self) -> None:
        due = (time.perf_counter() - self._began) * self._rate
        while self._written <= due:
            self._replay.write(next(self._parts))
            self._written += self._count

    def stop(self) -> int:
        return self._written


class Simulator(Feed):
    """Steps all envs on the device, into the tensors that the last write was made from."""

    def __init__(self, replay: Replay, work: Workload, rows: Rows, device: torch.device) -> None:
        self._replay, self._rows, self._written = replay, rows, 0
        first_ids = torch.arange(work.capacity, work.capacity + work.envs, device=device)
        self._ids = first_ids.clone()
        self._step = rows.of(self._ids)
        self._advance = captured(self._compute, device)
        # The capture's warm-up has moved them, and the envs must go on from the rows stored.
        self._ids.copy_(first_ids)

    def start(self) -> None:
        self._written = 0

    def step(self) -> None:
        self._advance()
        self._replay.write(self._step)
        self._written += self._rows.envs

    def stop(self) -> int:
        return self._written

    def _compute(self) -> None:
        for name, column in self._rows.of(self._ids).items():
            self._step[name].copy_(column)
        self._ids.add_(self._rows.envs)
