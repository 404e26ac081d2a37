"""The adapters of Isaac Lab and ManiSkill, against stand-ins for them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from simulator_frames import adapt, assert_both_ends, assert_same, from_adapter, from_worker
from simulator_stand_ins import (
    ENVS,
    LIMIT,
    CPUGymWrapper,
    DirectRLEnv,
    ManagerBasedRLEnv,
    ManiSkillVectorEnv,
    MarksSteps,
    RslRlVecEnvWrapper,
    expected_counts,
    isaac_lab,
    maniskill,
)
from tensor_toys import Loop

import forebay
from support import run_script

STEPS = 14


def assert_counts(frames, column):
    seen, terminated, truncated = expected_counts(int(frames[column][0, 0, 0]), STEPS)
    expected = {
        column: seen,
        f"next/{column}": seen + np.array([0, 1]),
        "next/reward": frames["action"],
        "next/terminated": terminated,
        "next/truncated": truncated,
    }
    assert_same(frames, expected)
    assert_both_ends(frames)


def test_a_worker_stores_isaac_labs_groups_and_final_observations(client):
    frames = from_worker(client, isaac_lab, ENVS, STEPS)
    assert_counts(frames, "observation/critic")
    assert_same(frames, {"next/observation/policy": frames["next/observation/critic"][..., 1:]})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", [DirectRLEnv, ManagerBasedRLEnv])
def test_each_kind_and_version_of_isaac_lab(kind, version):
    assert_counts(from_adapter(adapt(kind(version)), STEPS, torch.tensor), "observation/critic")


def test_isaac_labs_final_observations_do_not_outlast_their_step():
    adapter = adapt(isaac_lab())
    adapter.reset()
    for _ in range(STEPS):
        _, _, terminated, truncated, info = adapter.step(torch.zeros(ENVS, 1))
        assert ("final_obs" in info) == (terminated | truncated).any()


def test_a_named_key_of_isaac_labs_extras_is_kept_from_the_reset():
    class Own(DirectRLEnv):
        def advance(self, action):
            super().advance(action)
            self.extras["last"] = self._get_observations()

    adapter = adapt(Own(2, compute_final_obs=False), final_observation="last")
    adapter.reset()
    for _ in range(LIMIT):
        observations, *_, info = adapter.step(torch.zeros(ENVS, 1))
    assert observations["policy"].tolist() == [[0]] * ENVS
    assert info["last"]["policy"].tolist() == [[LIMIT]] * ENVS


class Scales(gym.ObservationWrapper):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DirectRLEnv(2, compute_final_obs=False), "Set cfg.compute_final_obs = True"),
        (lambda: DirectRLEnv(3, compute_final_obs=False), "Set cfg.compute_final_obs = True"),
        (lambda: ManagerBasedRLEnv(history_length=3), '"policy" has a history'),
        (lambda: Scales(DirectRLEnv()), "Scales may change the observations"),
    ],
)
def test_isaac_lab_without_right_final_observations_needs_an_option(make, message):
    with pytest.raises(forebay.InvalidArgument, match=f"{message}.*final_observation=None"):
        adapt(make())
    assert adapt(make(), final_observation=None).num_envs == ENVS


def test_a_worker_stores_maniskills_final_observations_and_infos(client):
    frames = from_worker(client, maniskill, ENVS, STEPS, info_keys=["elapsed_steps"])
    assert_counts(frames, "observation/agent/qpos")
    assert_same(frames, {"next/info/elapsed_steps": frames["next/observation/agent/qpos"][..., 1]})


@pytest.mark.parametrize("auto_reset", [True, False])
def test_maniskills_vector_env_whether_or_not_it_resets(auto_reset):
    adapter = adapt(ManiSkillVectorEnv(maniskill(), auto_reset))
    assert_counts(from_adapter(adapter, STEPS, torch.tensor), "observation/agent/qpos")


def test_maniskills_reset_of_one_env_leaves_the_others_observations_and_infos():
    def policy(observations, info):
        return {"action": torch.zeros(ENVS, 1), "told": info}

    keys = dict.fromkeys(["stepped", "of_steps", "of_resets"], -1.0)
    frames = Loop(adapt(MarksSteps(maniskill()), info_keys=keys), policy, keys).run(STEPS)
    steps = expected_counts(1, STEPS)[0][..., 1]
    first = steps == 0
    assert (first.any(axis=0) & ~first.all(axis=0)).any()
    frames = {name: part[..., 1] if "qpos" in name else part for name, part in frames.items()}
    expected = {
        "observation/agent/qpos": np.where(first, 0, steps + 100),
        "next/observation/agent/qpos": steps + 101,
        "next/info/stepped": np.ones_like(steps),
        "next/info/of_steps": steps + 1,
        "next/info/of_resets": np.full_like(steps, -1),
        "told/stepped": ~first,
        "told/of_steps": np.where(first, -1, steps),
        "told/of_resets": np.where(first, 7, -1),
    }
    assert_same(frames, expected)


def test_maniskills_ignored_terminations_end_nothing():
    adapter = adapt(ManiSkillVectorEnv(maniskill(), ignore_terminations=True))
    frames = from_adapter(adapter, 2 * LIMIT, torch.tensor)
    assert frames["next/observation/agent/qpos"][..., 1].tolist() == [[1, 2, 3, 4] * 2] * ENVS
    assert not frames["next/terminated"].any()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: RslRlVecEnvWrapper(isaac_lab()), "RslRlVecEnvWrapper"),
        (lambda: gym.wrappers.TimeLimit(maniskill(), 9), "TimeLimit"),
        (lambda: gym.vector.VectorWrapper(ManiSkillVectorEnv(maniskill())), "VectorWrapper"),
    ],
)
def test_a_wrapper_that_would_give_wrong_frames_is_refused(make, name):
    with pytest.raises(forebay.InvalidArgument, match=f"wrapped in {name}"):
        adapt(make())


def test_maniskills_single_env_is_an_ordinary_one():
    env = CPUGymWrapper(maniskill())
    assert adapt(env) is env


def test_any_other_env_passes_with_nothing_imported():
    code = """
        import sys
        from forebay._process import simulators
        for env in object(), (1, 2), None:
            assert simulators.adapt(env, num_envs=2, seed=0, options=None) is env
        assert not {"gymnasium", "jax", "torch"} & set(sys.modules)
    """
    run_script(code)
