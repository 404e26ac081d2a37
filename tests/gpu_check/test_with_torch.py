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
    assert sum(result.outcome == "passed" for result in results) >= 9


@pytest.mark.parametrize(("peer", "name"), [("torchrl", "TorchRL"), ("indexing", "torch indexing")])
def test_the_trainer_benchmark_finds_its_samples_right(peer, name):
    flags = f"--device cpu --rows 20000 --repeats 1 --seconds 0.05 --peer {peer}".split()
    output = run(sys.executable, ROOT / "bench/gpu_trainer.py", *flags)
    assert output.count(name) == 2
    assert output.count("not a GPU figure") == 3


@pytest.mark.parametrize("step", ["hopper", "pong"])
def test_an_example_trains_briefly(step, tmp_path):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    launcher = Launcher(tmp_path, environment, time.monotonic() + 600)
    machine = steps.Machine(ROOT, no_gpu="none is asked for", no_torch="")
    results = list(steps.STEPS[step](launcher, machine))
    assert [(result.outcome, result.name) for result in results] == [
        ("passed", f"{step} simulator"),
        ("skipped", f"{step} on cuda"),
        ("passed", f"{step} on cpu"),
    ]
    assert int(re.search(r"(\d+) updates", results[-1].note)[1]) >= 10
