"""VMAS's envs give what a loop with `reset_at` does, with their agents in groups."""

import numpy as np
import pytest
import torch
import vmas
from simulator_frames import (
    SEED,
    adapt,
    assert_both_ends,
    assert_same,
    columns,
    from_adapter,
    from_worker,
    stack,
)
from tensor_toys import Loop
from vmas.scenarios.mpe.simple_tag import Scenario

import forebay
from support import PATIENCE

ENVS = 4
GROUPS = {"adversary": ["adversary_0", "adversary_1", "adversary_2"], "agent": ["agent_0"]}


def tag(**options):
    class Ends(Scenario):
        def done(self):
            return self.world.agents[0].state.vel[:, 0] > 0.3

        def info(self, agent):
            return {"place": agent.state.pos}

    return vmas.make_env(Ends(), ENVS, max_steps=5, **options)


def plain_loop(frames, **options):
    env = tag(**options, dict_spaces=True, terminated_truncated=True)

    def grouped(values):
        return {g: np.stack([values[name] for name in names], 1) for g, names in GROUPS.items()}

    seen, expected = env.reset(seed=SEED), []
    for step in range(frames["next/reward"].shape[1]):
        actions = {
            name: torch.tensor(frames[f"action/{group}"][:, step, row])
            for group, names in GROUPS.items()
            for row, name in enumerate(names)
        }
        following, rewards, terminated, truncated, infos = env.step(actions)
        ended = terminated | truncated
        each = columns("observation", grouped(seen))
        each |= columns("next/observation", grouped(following))
        each["next/reward"] = sum(rewards.values())[:, None]
        each["next/terminated"], each["next/truncated"] = terminated[:, None], truncated[:, None]
        flags = {"terminated": terminated, "truncated": truncated, "alive": ~ended}
        own = {"reward": rewards} | {key: dict.fromkeys(seen, flag) for key, flag in flags.items()}
        for key, values in own.items():
            each |= {f"next/agents/{g}/{key}": v[..., None] for g, v in grouped(values).items()}
        if "next/info/agent/place" in frames:
            each["next/info/agent/place"] = infos["agent_0"]["place"][:, None]
        expected.append(each)
        seen = following
        if ended.all():
            seen = env.reset()
        else:
            for index in np.flatnonzero(ended):
                seen = env.reset_at(index)
    return stack(expected, axis=1)


def test_a_worker_stores_the_frames_of_a_plain_loop(client):
    frames = from_worker(client, tag, ENVS, 20, info_keys=["agent"])
    assert frames["action/adversary"].shape == (ENVS, 20, 3, 2)
    assert frames["next/info/agent/place"].shape == (ENVS, 20, 1, 2)
    assert_same(frames, plain_loop(frames), atol=1e-6)
    assert_both_ends(frames)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"continuous_actions": False},
        {"continuous_actions": False, "multidiscrete_actions": True},
    ],
)
def test_each_kind_of_action_and_of_result(options, is_named):
    env = tag(**options, dict_spaces=is_named, terminated_truncated=is_named)
    frames = from_adapter(adapt(env), 15, torch.tensor)
    assert_same(frames, plain_loop(frames, **options), atol=1e-6)
    assert_both_ends(frames)


def test_envs_that_end_together_begin_again_together():
    frames = from_adapter(adapt(vmas.make_env("simple_spread", 2, max_steps=2)), 4, torch.tensor)
    env = vmas.make_env("simple_spread", 2)
    for step, seed in (0, SEED), (2, None):
        expected = torch.stack(env.reset(seed=seed), 1)
        np.testing.assert_array_equal(frames["observation/agent"][:, step], expected)
    assert frames["next/truncated"][..., 0].tolist() == [[0, 1, 0, 1]] * 2
    assert not frames["next/terminated"].any()


def test_a_reset_of_one_env_leaves_the_others_info():
    class Clears(Scenario):
        def reset_world_at(self, env_index=None):
            super().reset_world_at(env_index)
            self.paid = torch.zeros(2)

        def reward(self, agent):
            self.paid = torch.ones(2)
            return self.paid

        def done(self):
            return torch.tensor([True, False])

        def info(self, agent):
            return {"paid": self.paid}

    def policy(observations, info):
        return {"action": {g: torch.zeros(2, len(GROUPS[g]), 2) for g in GROUPS}, "told": info}

    env = adapt(vmas.make_env(Clears(), 2), info_keys=["agent"])
    frames = Loop(env, policy, ["agent"]).run(2)
    assert frames["next/info/agent/paid"][..., 0].tolist() == [[1, 1], [1, 1]]
    assert frames["told/agent/paid"][..., 0].tolist() == [[0, 0], [0, 1]]


def test_the_scenario_gets_published_numbers():
    env, received = tag(), []
    env.scenario.set_params = received.append
    adapt(env).set_params({"level": 2.0})
    assert received == [{"level": 2.0}]


def test_a_wrapper_of_vmas_is_refused():
    with pytest.raises(forebay.InvalidArgument, match="wrapped in GymWrapper"):
        adapt(vmas.make_env("simple", 1, wrapper="gym"))


def test_each_agent_has_returns_of_its_own_in_a_table(client):
    table = client.create_table("t", 100)
    collector = client.create_collector("c", "async", tables=[table], total_frames=20)
    with collector.spawn_workers(
        1, lambda: vmas.make_env("simple_spread", 2, max_steps=5), seed=0
    ) as workers:
        workers.wait(PATIENCE)
    batch = table.sample(8, n_step=3, gamma=0.9)
    total = batch["next/agents/agent/reward"].sum(axis=1)
    np.testing.assert_allclose(total, batch["next/reward"], rtol=1e-5)
