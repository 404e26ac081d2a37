"""TorchRL's replay buffer with its storage on the device. It is imported only if installed."""

import logging

import torch
import torchrl
from tensordict import TensorDict
from torch import Tensor
from torchrl import _torchrl
from torchrl.data import LazyTensorStorage, PrioritizedSampler, RandomSampler, ReplayBuffer

from gpu_trainer.replays import Replay, widened
from gpu_trainer.rows import Columns, Rows
from gpu_trainer.workloads import ALPHA, BETA, EPS, Workload

# It announces each storage, in the middle of the results.
logging.getLogger("torchrl").setLevel(logging.WARNING)


def _with_wide_pixels(columns: Columns) -> Columns:
    return {
        name: widened(column) if column.dtype == torch.uint8 else column
        for name, column in columns.items()
    }


class TorchRl(Replay):
    def __init__(self, work: Workload, rows: Rows, prefetch: int, trees: str | None) -> None:
        """`trees` is the device for the sum and min trees, or None to sample uniformly."""
        super().__init__(work, rows)
        self._settings = f"prefetch {prefetch}" + (f", trees on {trees}" if trees else "")
        self._device = self.batch["action"].device
        self._drawn = _with_wide_pixels(self.batch)
        self._buffer = ReplayBuffer(
            storage=LazyTensorStorage(work.capacity, device=self._device),
            sampler=PrioritizedSampler(work.capacity, ALPHA, BETA, EPS, device=trees)
            if trees
            else RandomSampler(),
            batch_size=work.batch,
            prefetch=prefetch or None,
        )
        for part in rows.in_parts(work.capacity, work.fill_rows):
            self.write(part)
        self.draw()

    def draw(self) -> None:
        columns, self._info = self._buffer.sample(return_info=True)
        for name, column in columns.items():
            self._drawn[name].copy_(column)
        if "sample/weight" in self._drawn:
            self._drawn["sample/weight"].copy_(self._info["priority_weight"])

    def reprioritize(self, priorities: Tensor) -> None:
        self._buffer.update_priority(self._info["index"], priorities)

    def write(self, rows: Columns) -> None:
        # Flat keys, which it gathers faster than nested ones.
        columns, count = _with_wide_pixels(rows), len(rows["action"])
        self._buffer.extend(TensorDict(columns, [count], device=self._device, non_blocking=True))

    def describe(self) -> str:
        return f"{torchrl.__version__}, {self._settings}"

    def close(self) -> None:
        self._buffer.shutdown()


def settings(work: Workload, rows: Rows, device: torch.device) -> list[Replay]:
    places: list[str | None] = ["cpu" if work.prioritized else None]
    # PyPI's wheel has no CUDA trees, and refuses CUDA storage unless it is told to use the host's.
    if work.prioritized and device.type == "cuda" and hasattr(_torchrl, "CudaSumSegmentTreeFp32"):
        places.append(str(device))
    return [TorchRl(work, rows, prefetch, trees) for prefetch in (0, 2) for trees in places]
