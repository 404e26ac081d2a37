"""Short runs of the examples. bench/learning.py does the long ones."""

import os
import runpy
import sys
import threading

import pytest
import torch
from torchrl.objectives.value.functional import generalized_advantage_estimate

from support import ROOT, collect, run
from toys import Counter, Scripted


# Random play gets about 22 on CartPole, -1,200 on Pendulum and 25 on Recall. Timing changes every
# run, so the marks are far below what these lengths usually reach.
@pytest.mark.parametrize(
    ("example", "frames", "mark"),
    [
        ("dqn", 8_000, 50),
        ("ppo", 20_000, 100),
        ("sac", 6_000, -900),
        ("torchrl_ppo", 20_000, 70),
        ("recurrent_dqn", 12_000, 60),
    ],
)
def test_it_begins_to_learn(example, frames, mark):
    output = run(sys.executable, ROOT / f"examples/{example}.py", "--frames", frames)
    assert "mean return of 100 episodes" in output
    assert max(float(line.split()[-1]) for line in output.splitlines()) > mark, output


# tests/gpu_check/test_with_torch.py runs these two whole, on the host.
@pytest.mark.parametrize(("example", "frames"), [("sac_hopper", 1_200), ("dqn_pong", 400)])
def test_its_workers_feed_a_simulated_gpu_table_whose_samples_are_right(example, frames):
    paths = [ROOT / "build/tests", ROOT / "tests/python", os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    script = ROOT / "tests/python/heavy/example_on_simulated_gpu.py"
    output = run(sys.executable, script, example, "--frames", frames, env=environment)
    *places, batches = output.split()
    assert places == ["cuda:0", "cuda:0", "cuda_ipc"]
    assert int(batches) >= 10


def test_ppos_advantages_are_torchrls_across_masks_cuts_and_endings(client):
    ppo = runpy.run_path(str(ROOT / "examples/ppo.py"))

    def hangs_on_its_third_step(*step):
        if step[4]["count"] == 3:
            threading.Event().wait()
        return step

    envs = [
        lambda: Counter(3),
        lambda: Counter(7, False, True),
        lambda: Scripted(hangs_on_its_third_step),
    ]
    batch = collect(client, 60, 3, {"preemptive_threshold": 0.7}, env=envs)
    mask = batch.torch()["collector/mask"]
    assert not mask.all()
    values, next_values = torch.randn(2, *batch.shape, generator=torch.Generator().manual_seed(0))
    following = batch.tensordict()["next"]
    expected, _ = generalized_advantage_estimate(
        ppo["GAMMA"],
        ppo["LAMBDA"],
        values[..., None],
        next_values[..., None],
        following["reward"],
        following["done"],
        following["terminated"],
    )
    advantages = ppo["advantages"](batch.torch(), values, next_values)
    torch.testing.assert_close(advantages, expected[..., 0] * mask)
