"""The GPU trainer benchmark refuses wrong data. tests/gpu_check runs all of it, on the host."""

import contextlib

import pytest
import torch

from gpu_trainer import checking
from gpu_trainer.checking import WrongData
from gpu_trainer.contest import Contest, verdict
from gpu_trainer.replays import Ours, Ring
from gpu_trainer.rows import Rows
from gpu_trainer.torchrl_replay import TorchRl
from gpu_trainer.trainer import Reading
from gpu_trainer.workloads import OURS, RING, TORCHRL, Ratio, workloads_of

HOST = torch.device("cpu")


def small(group, index=0):
    work = workloads_of(group)[index].cut_to(0.002)
    return work, Rows(work.kind, work.envs, torch.as_tensor)


def spoil_each_column(batch, names, check):
    check(batch)
    for name in names:
        wrong = batch[name].clone()
        wrong.view(-1)[-1] = not wrong.view(-1)[-1]
        with pytest.raises(WrongData, match=name):
            check(batch | {name: wrong})


@pytest.mark.parametrize("index", [0, -1], ids=["small", "pixel"])
def test_one_wrong_value_in_any_column_fails_a_batch(index):
    work, rows = small("uniform", index)
    batch = rows.between(2**29, 2**29 + work.batch)
    spoil_each_column(batch, batch, lambda batch: checking.check_batch(batch, rows, work, None))


def test_returns_must_be_right_and_of_three_steps():
    work, rows = small("writes")

    def check(batch):
        checking.check_batch(batch, rows, work, work.n_step)

    with contextlib.closing(Ours(work, HOST, HOST)) as ours:
        spoil_each_column(ours.batch, ours.batch.keys() - {"sample/key"}, check)
        with pytest.raises(WrongData, match="stop before"):
            check(ours.table.sample(work.batch, n_step=1, gamma=0.99).torch())


@pytest.mark.parametrize(("side", "kind"), [(OURS, Ours), (RING, Ring), (TORCHRL, TorchRl)])
@pytest.mark.parametrize(
    ("group", "method", "why"),
    [
        ("writes", "draw", "came twice"),
        ("writes", "write", "no row that was written"),
        ("prioritized", "reprioritize", "do not follow the priorities"),
    ],
)
def test_a_side_fails_once_its_work_is_dropped(monkeypatch, side, kind, group, method, why):
    contest, fill = Contest(small(group)[0], HOST, 0.001), kind.__init__

    def fill_and_then_drop(self, *arguments):
        fill(self, *arguments)
        setattr(self, method, lambda *_: None)

    monkeypatch.setattr(kind, "__init__", fill_and_then_drop)
    with pytest.raises(WrongData, match=f"^{side}: .*{why}"):
        list(contest.run(1))


def test_a_ratio_is_judged_turn_by_turn():
    rates = {OURS: [1, 4, 9], RING: [2, 2, 10]}
    readings = {side: [Reading(rate, 0) for rate in rates[side]] for side in rates}
    assert verdict(Ratio(OURS, RING, 0.9), readings, True).endswith(
        "0.900 (0.50 to 2.00); target 0.9: met"
    )
    assert verdict(Ratio(OURS, RING, 0.95), readings, True).endswith("missed")
    assert "unmeasured" in verdict(Ratio(OURS, TORCHRL, 3), readings, True)
