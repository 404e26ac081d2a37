"""Gives one workload's sides their turns, and reports the ratios."""

import contextlib
import functools
import importlib.util
import statistics
from collections.abc import Iterator

import torch

from gpu_trainer.checking import WrongData
from gpu_trainer.feeds import Simulator, Uploads
from gpu_trainer.replays import Ours, Replay, Ring
from gpu_trainer.rows import Rows
from gpu_trainer.trainer import Reading, Trainer
from gpu_trainer.workers import Feed, Workers
from gpu_trainer.workloads import ALONE, FROM_HOST, OURS, RATIOS, RING, TORCHRL, Ratio, Workload


@contextlib.contextmanager
def _naming(side: str) -> Iterator[None]:
    try:
        yield
    except WrongData as error:
        raise WrongData(f"{side}: {error}") from None


class Contest:
    def __init__(self, work: Workload, device: torch.device, seconds: float) -> None:
        self._work, self._device, self._seconds = work, device, seconds
        self._rows = Rows(work.kind, work.envs, functools.partial(torch.as_tensor, device=device))

    def run(self, repeats: int) -> Iterator[str]:
        ratios = RATIOS[self._work.group]
        names = dict.fromkeys(name for ratio in ratios for name in (ratio.side, ratio.against))
        if importlib.util.find_spec("torchrl") is None:
            del names[TORCHRL]
        readings: dict[str, list[Reading]] = {name: [] for name in names}
        with contextlib.ExitStack() as stack:
            sides = {}
            for name in names:
                with _naming(name):
                    sides[name] = stack.enter_context(contextlib.closing(self.best_of(name)))
            # They alternate, since a machine's speed drifts.
            for _ in range(repeats):
                for name, trainer in sides.items():
                    with _naming(name):
                        readings[name].append(trainer.turn(self._seconds))
            for name, trainer in sides.items():
                with _naming(name):
                    trainer.check_at_end()
                yield _figures(name, readings[name], trainer.replay.describe())
        for ratio in ratios:
            yield verdict(ratio, readings, self._device.type == "cuda")

    def best_of(self, side: str) -> Trainer:
        trainers = [self._trainer(replay) for replay in self._settings(side)]
        if len(trainers) > 1:
            trainers.sort(key=lambda trainer: trainer.turn(self._seconds).steps_a_second)
        for slower in trainers[:-1]:
            slower.close()
        return trainers[-1]

    def _settings(self, side: str) -> list[Replay]:
        work, rows, device = self._work, self._rows, self._device
        if side == ALONE:
            return [Replay(work, rows)]
        if side in (OURS, FROM_HOST):
            return [Ours(work, device, device if side == OURS else torch.device("cpu"))]
        if side == RING:
            return [Ring(work, rows, packed) for packed in (True, False)]
        from gpu_trainer import torchrl_replay

        return torchrl_replay.settings(work, rows, device)

    def _trainer(self, replay: Replay) -> Trainer:
        work, feed = self._work, Feed()
        if not work.write_rate:
            feed = Simulator(replay, work, self._rows, self._device)
        elif isinstance(replay, Ours):
            feed = Workers(replay.client.address, replay.table.name, work)
        elif type(replay) is not Replay:
            feed = Uploads(replay, work, self._device)
        return Trainer(work, self._rows, replay, feed)


def _figures(side: str, readings: list[Reading], note: str) -> str:
    steps, written = map(statistics.median, zip(*readings, strict=True))
    writes = "" if side == ALONE else f", {written:,.0f} rows written a second"
    return f"{side}: {steps:,.1f} steps/s{writes}" + (note and f" ({note})")


def verdict(ratio: Ratio, readings: dict[str, list[Reading]], on_gpu: bool) -> str:
    line = f"{ratio.side} / {ratio.against}: "
    target = "no target" if ratio.target is None else f"target {ratio.target}"
    if ratio.against not in readings:
        return f"{line}unmeasured, since that is not installed; {target}"
    pairs = zip(readings[ratio.side], readings[ratio.against], strict=True)
    shares = [ours.steps_a_second / theirs.steps_a_second for ours, theirs in pairs]
    share = statistics.median(shares)
    line += f"{share:.3f} ({min(shares):.2f} to {max(shares):.2f}); {target}"
    if not on_gpu:
        return f"{line}: not a GPU figure"
    if ratio.target is None:
        return line
    return f"{line}: {'met' if share >= ratio.target else 'missed'}"
