"""The parts of the GPU check that need torch, on the host, so that they work when a GPU comes."""

import os
import re
import sys
import time
from pathlib import Path

import pytest

from checks import steps
from checks.launch import Launcher
from checks.results import reported_in
from support import ROOT, run


def test_the_torch_checks_pass_or_need_streams():
    results = reported_in(
        run(sys.executable, "-m", "checks.with_torch", "--device", "cpu", cwd=Path(__file__).parent)
    )
    others = {(result.outcome, result.note) for result in results if result.outcome != "passed"}
    assert others == {("skipped", "it needs a GPU's streams")}
    assert sum(result.outcome == "passed" for result in results) >= 14


@pytest.fixture
def run_step(tmp_path):
    paths = Path(__file__).parent, ROOT / "bench", os.environ.get("PYTHONPATH")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    launcher = Launcher(tmp_path, environment, time.monotonic() + 600)
    machine = steps.Machine(ROOT, no_gpu="none is asked for", no_torch="")
    return lambda name: list((steps.STEPS | steps.LONG_STEPS)[name](launcher, machine))


@pytest.mark.parametrize(
    ("group", "workloads", "targets"),
    [
        ("uniform", 5, ["0.95", "1", "0.9"]),
        ("prioritized", 5, ["0.9", "3"]),
        ("writes", 1, ["0.95"]),
    ],
)
def test_a_trainer_benchmark_finds_each_sides_data_right(run_step, group, workloads, targets):
    skipped, passed = run_step(f"bench-{group}")
    assert (skipped.outcome, passed.outcome) == ("skipped", "passed")
    for side in "Forebay", "torch ring", "TorchRL":
        assert len(re.findall(rf"  {side}: .* [1-9][\d,]* rows written", passed.note)) == workloads
    assert re.findall(r"\); target (\S+): not a GPU figure", passed.note) == workloads * targets


@pytest.mark.parametrize("step", ["hopper", "pong", "fast-td3"])
def test_an_example_trains_briefly(run_step, step):
    results = run_step(step)
    assert [(result.outcome, result.name) for result in results] == [
        *([] if step == "fast-td3" else [("passed", f"{step} simulator")]),
        ("skipped", f"{step} on cuda"),
        ("passed", f"{step} on cpu"),
    ]
    assert int(re.search(r"(\d+) updates", results[-1].note)[1]) >= 10
