"""A fast wrong answer fails. All of this runs outside the timings."""

import itertools

import torch
from torch import Tensor

from gpu_trainer.replays import Replay
from gpu_trainer.rows import Columns, Rows
from gpu_trainer.workloads import GAMMA, Workload


class WrongData(Exception):
    pass


def _require(holds: Tensor | bool, problem: str) -> None:
    if not holds:
        raise WrongData(problem)


def check_batch(batch: Columns, rows: Rows, work: Workload, n_step: int | None) -> Tensor:
    """Compares every value with that of its row's id, and returns the ids."""
    ids = rows.ids_in(batch["observation"])
    _require(len(ids) == work.batch, f"a batch has {len(ids)} rows")
    expected = _returns(batch, ids, rows, n_step) if n_step else rows.of(ids)
    for name, column in expected.items():
        summed = n_step and name in ("next/reward", "next/discount")
        same = torch.allclose if summed else torch.equal
        _require(same(batch[name], column), f"{name} is not that of its row")
    if work.prioritized:
        weights = batch["sample/weight"]
        _require(((weights > 0) & (weights < 1.001)).all(), "sample/weight is not from 0 to 1")
    return ids


def _returns(batch: Columns, ids: Tensor, rows: Rows, n_step: int) -> Columns:
    steps = batch["next/steps"].flatten()
    _require(((steps >= 1) & (steps <= n_step)).all(), f"next/steps is not from 1 to {n_step}")
    first, last = rows.of(ids), rows.of(ids + (steps - 1) * rows.envs)
    reward = torch.zeros_like(first["next/reward"])
    for step in range(n_step):
        outcome = rows.outcomes(ids + step * rows.envs)
        reward += GAMMA**step * outcome["next/reward"] * (step < steps)[:, None]
        passed = outcome["next/done"][:, 0] & (step + 1 < steps)
        _require(not passed.any(), "a return passes the end of its episode")
    # Only those of the newest steps may stop early.
    short = (steps < n_step) & ~last["next/done"][:, 0]
    _require(short.sum() <= len(ids) / 2, "most returns stop before their episodes do")
    return last | {
        "observation": first["observation"],
        "action": first["action"],
        "next/reward": reward,
        "next/discount": GAMMA ** steps[:, None] * ~last["next/terminated"],
    }


def check_batches(batches: list[Columns], rows: Rows, work: Workload, n_step: int | None) -> None:
    ids = [check_batch(batch, rows, work, n_step) for batch in batches]
    for earlier, later in itertools.pairwise(ids):
        _require(not torch.equal(earlier, later), "a batch came twice")


def check_writes(replay: Replay, rows: Rows, work: Workload) -> None:
    # Enough to pass what was prefetched, and then to find the rows of a single write.
    for _ in range(1000 + 30 * work.capacity // (work.envs * work.batch)):
        replay.draw()
        if rows.ids_in(replay.batch["observation"]).max() >= work.capacity:
            return
    raise WrongData("no row that was written during the turns is ever drawn")


def check_priorities(replay: Replay, rows: Rows) -> None:
    """Makes one batch's rows outweigh all others, so the side is of no use afterwards."""

    def ids_after_prefetched() -> Tensor:
        replay.flush()
        for _ in range(8):
            replay.draw()
        return rows.ids_in(replay.batch["observation"])

    raised, weights = ids_after_prefetched(), replay.batch["sample/weight"]
    replay.reprioritize(torch.full_like(weights, 1e14))
    among = torch.isin(ids_after_prefetched(), raised)
    followed = among & (weights < 0.01)
    _require(followed.sum() > len(raised) / 2, "draws and weights do not follow the priorities")
