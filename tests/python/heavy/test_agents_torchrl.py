"""PettingZoo's frames agree with those of TorchRL's wrapper."""

import numpy as np
import pytest
import torch
from agent_toys import SkirmishForTorchRl, frames_of
from mpe2 import simple_spread_v4, simple_tag_v4
from tensordict.nn import TensorDictModule
from torchrl.envs.libs.pettingzoo import PettingZooWrapper
from torchrl.modules import MultiAgentMLP, ProbabilisticActor

import forebay
from forebay._process.agents import AgentEnvs
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.policies import PolicyAdapter
from support import PATIENCE, collect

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


def actor(observed, acted, inputs, choices):
    torch.manual_seed(0)
    network = MultiAgentMLP(inputs, choices, 3, centralized=False, share_params=False, depth=1)
    logits = ("agents" if "agents" in acted else "agent", "logits")
    return ProbabilisticActor(
        TensorDictModule(network, [observed], [logits]),
        in_keys={"logits": logits},
        out_keys=[acted],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )


def assert_actors(frames, policy, group):
    logits = policy.module[0].module(torch.tensor(frames["observation/agent"])).detach()
    expected = torch.distributions.Categorical(logits=logits)
    expected = expected.log_prob(torch.tensor(frames["action/agent"]))
    np.testing.assert_allclose(frames[f"{group}/action_log_prob"], expected, atol=1e-5)
    assert [name for name in frames if name.startswith("action/")] == ["action/agent"]


@pytest.mark.parametrize("order", [1, -1])
def test_torchrls_multi_agent_actor_acts_in_pettingzoo(order):
    policy = actor(("agent", "observation")[::order], ("agent", "action")[::order], 18, 5)
    envs = [simple_spread_v4.parallel_env() for _ in range(2)]
    env = AgentEnvs(envs, int, EnvOptions.parse((), None, AUTO))
    env.reset([0, 1], True)
    adapter = PolicyAdapter(policy, "cpu", env.observations, env.actions)
    adapter.act([0, 1])
    frames = env.observations.arrays | env.actions.arrays | adapter.extras.arrays
    assert_actors(frames, policy, "agent")


def test_torchrls_multi_agent_actor_acts_in_vmas_under_its_own_name_for_the_group(client):
    def env():
        import vmas

        return vmas.make_env("simple_spread", 2, continuous_actions=False)

    policy = actor(("agents", "observation"), ("agents", "action"), 14, 9)
    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    with collector.spawn_workers(1, env, policy, seed=0, max_restarts=0):
        assert_actors(frames_of(collector.next(PATIENCE), 0), policy, "agents")
