"""PettingZoo's frames agree with those of TorchRL's wrapper."""

import numpy as np
import pytest
import torch
from agent_toys import SkirmishForTorchRl, frames_of
from mpe2 import simple_tag_v4
from torchrl.envs.libs.pettingzoo import PettingZooWrapper

import forebay
from support import collect

pytestmark = pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested")


def assert_equal(stored, tensor):
    np.testing.assert_array_equal(stored, tensor.numpy().reshape(stored.shape))


def assert_observations_agree(frame, prefix, theirs, groups):
    assert_equal(frame[f"{prefix}observation/state"], theirs["state"])
    for group in groups:
        name, observed = f"{prefix}observation/{group}", theirs[group, "observation"]
        if group == "red":
            name, observed = f"{name}/seen", observed["seen"]
            alive = theirs[group, "mask"]
            stored = frame[f"{prefix}observation/red/action_mask"]
            assert_equal(stored[alive.numpy()], theirs[group, "action_mask"][alive])
        elif group == "scout":
            # TorchRL has a Discrete observation as one-hot.
            observed = observed.long().argmax(dim=-1)
        assert_equal(frame[name], observed)
        assert_equal(frame[f"{prefix}agents/{group}/alive"], theirs[group, "mask"])


@pytest.mark.parametrize("make", [simple_tag_v4.parallel_env, SkirmishForTorchRl])
def test_frames_agree_with_torchrls_wrapper(client, make):
    frames = frames_of(collect(client, 60, env=make, policy=None, num_envs=1, seed=2), 0)
    env = PettingZooWrapper(make(), return_state=True, use_mask=True, done_on_any=False)
    groups = env.group_map
    assert {f"action/{group}" for group in groups} == {k for k in frames if "action/" in k}
    current = env.reset(seed=forebay.env_seed(2, 0, 0, 0))
    for step in range(60):
        frame = {name: column[step] for name, column in frames.items()}
        assert_observations_agree(frame, "", current, groups)
        for group in groups:
            current[group, "action"] = torch.tensor(frame[f"action/{group}"])
        following = env.step(current)["next"]
        assert_observations_agree(frame, "next/", following, groups)
        assert_equal(frame["next/done"], following["done"])
        for group in groups:
            assert_equal(frame[f"next/agents/{group}/reward"], following[group, "reward"])
            # TorchRL sets both flags for as long as an agent is absent.
            acted = current[group, "mask"][:, None]
            for flag in "terminated", "truncated":
                assert_equal(frame[f"next/agents/{group}/{flag}"], following[group, flag] & acted)
        current = env.reset() if following["done"] else following
    assert frames["next/done"].sum() >= 2
