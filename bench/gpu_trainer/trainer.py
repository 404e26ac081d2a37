"""One side's loop, and how it is timed."""

import collections
import time
from typing import NamedTuple

import torch

from gpu_trainer import checking
from gpu_trainer.learners import Learner
from gpu_trainer.replays import Ours, Replay
from gpu_trainer.rows import Columns, Rows
from gpu_trainer.workers import Feed
from gpu_trainer.workloads import Workload

# Steps between the marks that keep the host from queueing seconds of work.
BURST = 8


class Reading(NamedTuple):
    steps_a_second: float
    rows_written_a_second: float


class Trainer:
    def __init__(self, work: Workload, rows: Rows, replay: Replay, feed: Feed) -> None:
        self.replay = replay
        self._work, self._rows, self._feed = work, rows, feed
        self._samples = type(replay) is not Replay
        self._on_gpu = replay.batch["action"].is_cuda
        self._learner = Learner(work.kind, replay.batch)

    def turn(self, seconds: float) -> Reading:
        began = time.perf_counter()
        self._feed.start()
        # Also uses up what was prefetched during the others' turns.
        self._run(seconds / 4)
        start = time.perf_counter()
        steps, kept = self._run(seconds)
        end = time.perf_counter()
        written = self._feed.stop()
        if self._samples:
            n_step = self._work.n_step if isinstance(self.replay, Ours) else None
            checking.check_batches(kept, self._rows, self._work, n_step)
        return Reading(steps / (end - start), written / (end - began))

    def check_at_end(self) -> None:
        if self._samples:
            checking.check_writes(self.replay, self._rows, self._work)
            if self._work.prioritized:
                checking.check_priorities(self.replay, self._rows)

    def close(self) -> None:
        self._feed.close()
        self.replay.close()

    def _run(self, seconds: float) -> tuple[int, list[Columns]]:
        """Returns once all work is done, with copies of batches 1, 2, 4, 8 and so on."""
        end, steps = time.perf_counter() + seconds, 0
        kept: list[Columns] = []
        marks: collections.deque[torch.cuda.Event] = collections.deque()
        while steps < 2 or time.perf_counter() < end:
            self._step()
            steps += 1
            if steps.bit_count() == 1:
                kept.append({name: column.clone() for name, column in self.replay.batch.items()})
            if self._on_gpu and steps % BURST == 0:
                marks.append(torch.cuda.current_stream().record_event())
                # Two bursts stay queued, so this never leaves the GPU idle.
                if len(marks) > 2:
                    marks.popleft().synchronize()
        self.replay.flush()
        if self._on_gpu:
            torch.cuda.current_stream().synchronize()
        return steps, kept

    def _step(self) -> None:
        self._feed.step()
        for _ in range(self._work.updates):
            self.replay.draw()
            self._learner.learn()
            if self._work.prioritized:
                self.replay.reprioritize(self._learner.errors)
