"""Times a torch trainer on a table's samples, and on a replay buffer in its own process."""

import argparse
import importlib.util
import statistics
import time
from collections import Counter
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

import forebay

BATCH_SIZE = 256
ALPHA, BETA, EPS = 0.6, 0.4, 1e-8
FLOAT_WIDTHS = {"observation": 17, "next/observation": 17, "action": 6, "next/reward": 1}
FLAGS = ("next/terminated", "next/truncated", "next/done")


class Workload(NamedTuple):
    sampler: str
    prefetch: int
    # The most that our wait may be, as a share of the peer's.
    target: float

    @property
    def prioritized(self) -> bool:
        return self.sampler == "prioritized"


WORKLOADS = (Workload("prioritized", 2, 0.5), Workload("uniform", 64, 1))


class Sample(NamedTuple):
    columns: dict[str, Tensor]
    keys: Any
    weights: Tensor | None
    # The key of row 0.
    first_key: int = 0


class Replay(Protocol):
    name: str

    def sample(self) -> Sample: ...
    def update(self, keys: Any, priorities: Tensor) -> None: ...


class Ours:
    def __init__(self, client: forebay.Client, rows: dict[str, Tensor], work: Workload) -> None:
        self.name = f"Forebay, prefetch {work.prefetch}"
        device, size = rows["action"].device, len(rows["action"])
        self._table = client.create_table(
            work.sampler, size, device, work.sampler, alpha=ALPHA, eps=EPS, seed=0
        )
        for first in range(0, size, 16_384):
            keys = self._table.extend({name: rows[name][first : first + 16_384] for name in rows})
            self._first_key = int(keys[0]) - first
        self._samples = self._table.samples(
            BATCH_SIZE, beta=BETA, device=device, prefetch=work.prefetch, timeout=30
        )

    def sample(self) -> Sample:
        tensors = next(self._samples).torch()
        return Sample(tensors, tensors["sample/key"], tensors.get("sample/weight"), self._first_key)

    def update(self, keys: Any, priorities: Tensor) -> None:
        self._table.update_priorities(keys, priorities, wait=False)


class TorchRl:
    def __init__(self, rows: dict[str, Tensor], work: Workload, prefetch: int) -> None:
        import torchrl
        from tensordict import TensorDict
        from torchrl.data import LazyTensorStorage, PrioritizedSampler, RandomSampler, ReplayBuffer

        self.name = f"TorchRL {torchrl.__version__}, prefetch {prefetch}"
        self._device, size = rows["action"].device, len(rows["action"])
        self._buffer = ReplayBuffer(
            storage=LazyTensorStorage(size, device=self._device),
            sampler=PrioritizedSampler(size, ALPHA, BETA, EPS)
            if work.prioritized
            else RandomSampler(),
            batch_size=BATCH_SIZE,
            prefetch=prefetch or None,
        )
        # Flat keys, which it gathers faster than nested ones.
        self._buffer.extend(TensorDict(rows, [size], device=self._device))

    def sample(self) -> Sample:
        columns, info = self._buffer.sample(return_info=True)
        # The second name is that of older releases.
        weights = info.get("priority_weight", info.get("_weight"))
        weights = None if weights is None else weights.to(self._device)
        return Sample(dict(columns.items()), info["index"], weights)

    def update(self, keys: Any, priorities: Tensor) -> None:
        self._buffer.update_priority(keys, priorities)


class Indexing:
    """Rows are packed, so that a sample is one gather, and nothing waits for the device."""

    name = "torch indexing"

    def __init__(self, rows: dict[str, Tensor], work: Workload) -> None:
        # Four bools fill one float's place.
        flags = torch.cat([rows[name] for name in (*FLAGS, FLAGS[0])], 1).view(torch.float32)
        self._rows = torch.cat([*(rows[name] for name in FLOAT_WIDTHS), flags], 1)
        self._masses = torch.ones_like(flags[:, 0]) if work.prioritized else None

    def sample(self) -> Sample:
        size, device = len(self._rows), self._rows.device
        if self._masses is None:
            keys, weights = torch.randint(size, (BATCH_SIZE,), device=device), None
        else:
            sums = self._masses.cumsum(0)
            points = torch.rand(BATCH_SIZE, device=device).mul_(sums[-1])
            keys = torch.searchsorted(sums, points).clamp_(max=size - 1)
            weights = self._masses[keys].div_(self._masses.min()).pow_(-BETA)
        *floats, flags = self._rows.index_select(0, keys).split([*FLOAT_WIDTHS.values(), 1], 1)
        values = (*floats, *flags.view(torch.bool).split(1, 1))
        return Sample(dict(zip((*FLOAT_WIDTHS, *FLAGS), values, strict=False)), keys, weights)

    def update(self, keys: Any, priorities: Tensor) -> None:
        assert self._masses is not None
        self._masses[keys] = (priorities + EPS).pow_(ALPHA)


class Trainer:
    """Fits a critic to one-step returns."""

    def __init__(self, rows: dict[str, Tensor]) -> None:
        self._rows = rows
        self._device = rows["action"].device
        self._critic = torch.nn.Sequential(
            torch.nn.Linear(FLOAT_WIDTHS["observation"] + FLOAT_WIDTHS["action"], 256),
            torch.nn.ReLU(),
            torch.nn.Linear(256, 256),
            torch.nn.ReLU(),
            torch.nn.Linear(256, 1),
        ).to(self._device)
        self._optimizer = torch.optim.Adam(self._critic.parameters(), 1e-4)

    def warm_up(self, replay: Replay, steps: int) -> None:
        for _ in range(steps):
            sample = replay.sample()
            self._learn(replay, sample)
            self._check(replay, sample)

    def steps_a_second(self, replay: Replay, seconds: float) -> float:
        """Runs freely, so the host may be ahead of the device."""
        steps, start = 0, self._time_when_idle()
        while steps == 0 or time.perf_counter() < start + seconds:
            sample = replay.sample()
            self._learn(replay, sample)
            steps += 1
        rate = steps / (self._time_when_idle() - start)
        self._check(replay, sample)
        return rate

    def wait_a_step(self, replay: Replay, seconds: float) -> float:
        """Seconds from the end of one step's kernels until the next batch can be read."""
        sample = replay.sample()
        waits: list[float] = []
        end = time.perf_counter() + seconds
        while not waits or time.perf_counter() < end:
            errors = self._step(sample)
            start = self._time_when_idle()
            if sample.weights is not None:
                replay.update(sample.keys, errors)
            sample = replay.sample()
            waits.append(self._time_when_idle() - start)
        self._check(replay, sample)
        # Not the median, which would hide a queue that runs dry now and then.
        return statistics.fmean(waits)

    def _learn(self, replay: Replay, sample: Sample) -> None:
        errors = self._step(sample)
        if sample.weights is not None:
            replay.update(sample.keys, errors)

    def _step(self, sample: Sample) -> Tensor:
        batch = sample.columns
        with torch.no_grad():
            later = self._critic(torch.cat([batch["next/observation"], batch["action"]], 1))
            target = batch["next/reward"] + 0.9 * later * ~batch["next/terminated"]
        value = self._critic(torch.cat([batch["observation"], batch["action"]], 1))
        errors = (value - target)[:, 0]
        losses = errors.square() if sample.weights is None else sample.weights * errors.square()
        self._optimizer.zero_grad()
        losses.mean().backward()
        self._optimizer.step()
        return errors.detach().abs()

    def _time_when_idle(self) -> float:
        # Only the trainer's stream: prefetching on others is no wait.
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        return time.perf_counter()

    def _check(self, replay: Replay, sample: Sample) -> None:
        """A fast wrong answer fails."""
        keys = sample.keys.to(self._device) - sample.first_key
        for name, column in self._rows.items():
            if len(keys) != BATCH_SIZE or not torch.equal(sample.columns[name], column[keys]):
                raise SystemExit(f"{replay.name}: {name} is not that of the sampled keys")


def small_rows(count: int, device: str) -> dict[str, Tensor]:
    rows = {name: torch.randn(count, width, device=device) for name, width in FLOAT_WIDTHS.items()}
    terminated, truncated = torch.rand(2, count, 1, device=device) < 0.01
    return rows | dict(zip(FLAGS, (terminated, truncated, terminated | truncated), strict=True))


def best_peer(peer: str, rows: dict[str, Tensor], work: Workload, seconds: float) -> Replay:
    if peer == "indexing":
        return Indexing(rows, work)
    trainer, settings = Trainer(rows), [TorchRl(rows, work, prefetch) for prefetch in (0, 2)]
    for replay in settings:
        trainer.warm_up(replay, 20)
    return min(settings, key=lambda replay: trainer.wait_a_step(replay, seconds))


def verdict(met: bool, device: str) -> str:
    if not device.startswith("cuda"):
        return "not a GPU figure"
    return "met" if met else "missed"


def compare(rows: dict[str, Tensor], work: Workload, options: argparse.Namespace) -> Counter[str]:
    """Prints the figures, and returns how many batches came by each path."""
    with forebay.serve() as client:
        sides = Ours(client, rows, work), best_peer(options.peer, rows, work, options.seconds)
        trainers = Trainer(rows), Trainer(rows)
        waits: tuple[list[float], ...] = [], []
        rates: tuple[list[float], ...] = [], []
        # They alternate, since a machine's speed drifts.
        for _ in range(options.repeats):
            for replay, trainer, wait, rate in zip(sides, trainers, waits, rates, strict=True):
                # Also uses up the batches that were prefetched during the other's turn.
                trainer.warm_up(replay, work.prefetch + 10)
                rate.append(trainer.steps_a_second(replay, options.seconds))
                wait.append(trainer.wait_a_step(replay, options.seconds))
        paths: Counter[str] = Counter(client.transport_status()["batches"])

    name = f"{work.sampler} {BATCH_SIZE}"
    for replay, wait, rate in zip(sides, waits, rates, strict=True):
        print(
            f"{name}, {replay.name}: waits {1e6 * statistics.median(wait):.0f} us a step, "
            f"{statistics.median(rate):.0f} steps/s"
        )
    share = statistics.median(ours / theirs for ours, theirs in zip(*waits, strict=True))
    print(
        f"{name}: waits {share:.2f} times as long as the peer; target {work.target}: "
        f"{verdict(share <= work.target, options.device)}",
        flush=True,
    )
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each timing")
    peer = "torchrl" if importlib.util.find_spec("torchrl") else "indexing"
    parser.add_argument("--peer", choices=["torchrl", "indexing"], default=peer)
    options = parser.parse_args()
    if options.rows < 1 or options.repeats < 1:
        parser.error("--rows and --repeats must be at least 1")
    on_gpu = options.device.startswith("cuda")
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} finds no GPU; --device cpu runs on the host")

    # Idle math threads spin, and would take the daemon's core.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = small_rows(options.rows, options.device)
    where = torch.cuda.get_device_name(options.device) if on_gpu else "the host"
    print(f"{options.rows} small rows on {where}; medians of {options.repeats}", flush=True)
    paths: Counter[str] = Counter()
    for work in WORKLOADS:
        paths.update(compare(rows, work, options))
    counts = ", ".join(f"{count} by {path}" for path, count in sorted(paths.items()))
    met = paths["cuda_ipc"] == paths.total() > 0
    print(f"batches: {counts}; target none through host memory: {verdict(met, options.device)}")


if __name__ == "__main__":
    main()
