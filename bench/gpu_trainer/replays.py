"""The sides. Each is full when it is made, and draws into the same tensors every time."""

import torch
from torch import Tensor

import forebay
from gpu_trainer.rows import Columns, Rows
from gpu_trainer.workloads import ALPHA, BETA, EPS, GAMMA, Workload

PATIENCE = 60


class Replay:
    """Does nothing, which makes it the side with no sampling."""

    def __init__(self, work: Workload, rows: Rows) -> None:
        self.batch = rows.between(0, work.batch)
        if work.prioritized:
            self.batch["sample/weight"] = torch.ones_like(self.batch["next/reward"][:, 0])

    def draw(self) -> None:
        """Overwrites `batch`."""

    def reprioritize(self, priorities: Tensor) -> None:
        """Of the rows that were drawn last."""

    def write(self, rows: Columns) -> None:
        """From the device, or from pinned memory that never changes."""

    def flush(self) -> None:
        """Waits for the work that is not on the trainer's stream."""

    def describe(self) -> str:
        return ""

    def close(self) -> None:
        pass


class Ours(Replay):
    """A table with Forebay's defaults, in a daemon of its own."""

    def __init__(self, work: Workload, device: torch.device, table_device: torch.device) -> None:
        self.client = forebay.serve()
        sampler = "prioritized" if work.prioritized else "uniform"
        self.table = self.client.create_table(
            "replay", work.capacity, table_device, sampler, alpha=ALPHA, eps=EPS, seed=0
        )
        fill = self.table.extend if work.write_rate else self.table.add_step
        for part in Rows(work.kind, work.envs).in_parts(work.capacity, work.fill_rows):
            fill(part, timeout=PATIENCE)
        options: Columns = {"beta": BETA, "device": device, "timeout": PATIENCE}
        if work.n_step:
            options |= {"n_step": work.n_step, "gamma": GAMMA}
        out = self.table.empty_batch(work.batch, **options)
        self.batch, self._keys = out.torch(), out["sample/key"]
        self._samples = self.table.samples(work.batch, out=out, **options)
        self.draw()

    def draw(self) -> None:
        next(self._samples)

    def reprioritize(self, priorities: Tensor) -> None:
        self.table.update_priorities(self._keys, priorities, wait=False, timeout=PATIENCE)

    def write(self, rows: Columns) -> None:
        self.table.add_step(rows, wait=False, timeout=PATIENCE)

    def flush(self) -> None:
        self.table.flush(PATIENCE)

    def describe(self) -> str:
        batches = self.client.transport_status()["batches"]
        notes = [f"{count:,} batches by {path}" for path, count in batches.items() if count]
        if writes := self.client.status(PATIENCE)["sharing"]["cuda_ipc_writes"]:
            notes.append(f"{writes:,} writes by cuda_ipc")
        return ", ".join(notes)

    def close(self) -> None:
        self._samples.close()
        self.client.close()


def _blocks_of(like: Columns, count: int, packed: bool) -> tuple[list[Tensor], Columns]:
    """Arrays of `count` rows to gather from or into, and each column as a view of one."""
    # The widest dtypes first, so that each column is aligned.
    names = sorted(like, key=lambda name: -like[name].element_size())
    blocks, views = [], {}
    for group in [names] if packed else [[name] for name in names]:
        sizes = [like[name][0].nbytes for name in group]
        padding = -sum(sizes) % 8 if packed else 0
        block = like[group[0]].new_zeros((count, sum(sizes) + padding), dtype=torch.uint8)
        for name, part in zip(group, block.split([*sizes, padding], 1), strict=False):
            views[name] = part.view(like[name].dtype).view(count, *like[name].shape[1:])
        blocks.append(widened(block))
    return blocks, views


def widened(column: Tensor) -> Tensor:
    """The same rows in the widest integers that fit, since torch gathers an element at a time."""
    flat = column.view(len(column), -1)
    dtypes = torch.int64, torch.int32, torch.uint8
    return flat.view(next(dtype for dtype in dtypes if flat[0].nbytes % dtype.itemsize == 0))


class Ring(Replay):
    """Tensors on the device. Nothing waits for it, and `packed` rows take one gather."""

    def __init__(self, work: Workload, rows: Rows, packed: bool) -> None:
        self._packed, self._capacity, self._next = packed, work.capacity, 0
        like = rows.between(0, 1)
        self._stored, self._columns = _blocks_of(like, work.capacity, packed)
        self._drawn, self.batch = _blocks_of(like, work.batch, packed)
        device = like["action"].device
        self._slots = torch.zeros(work.batch, dtype=torch.int64, device=device)
        self._masses = torch.ones(work.capacity, device=device) if work.prioritized else None
        self._largest = torch.ones((), device=device)
        if work.prioritized:
            self.batch["sample/weight"] = torch.ones(work.batch, device=device)
        for part in rows.in_parts(work.capacity, work.fill_rows):
            self.write(part)
        self.draw()

    def draw(self) -> None:
        if self._masses is None:
            self._slots.random_(self._capacity)
        else:
            weights, sums = self.batch["sample/weight"], self._masses.cumsum(0)
            points = torch.rand_like(weights).mul_(sums[-1])
            torch.searchsorted(sums, points, out=self._slots).clamp_(max=self._capacity - 1)
            torch.index_select(self._masses, 0, self._slots, out=weights)
            weights.div_(self._masses.min()).pow_(-BETA)
        for stored, drawn in zip(self._stored, self._drawn, strict=True):
            torch.index_select(stored, 0, self._slots, out=drawn)

    def reprioritize(self, priorities: Tensor) -> None:
        assert self._masses is not None
        masses = (priorities + EPS).pow_(ALPHA)
        self._masses.index_copy_(0, self._slots, masses)
        self._largest.clamp_(min=masses.max())

    def write(self, rows: Columns) -> None:
        count = len(rows["action"])
        first = self._next if self._next + count <= self._capacity else 0
        self._next = first + count
        for name, column in self._columns.items():
            column[first : self._next].copy_(rows[name], non_blocking=True)
        if self._masses is not None:
            self._masses[first : self._next] = self._largest

    def describe(self) -> str:
        return "packed rows" if self._packed else "a tensor for each column"
