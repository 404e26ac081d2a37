"""Vector rewards, `set_params` and a policy's `info`, in the envs of other libraries."""

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers.vector import MORecordEpisodeStatistics, MOSyncVectorEnv

import forebay
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.vector_kinds import adapter_for_batch
from support import collect
from toys import Counter


def treasure():
    return gym.wrappers.TimeLimit(mo.make("deep-sea-treasure-v0"), 4)


def summed():
    return LinearReward(treasure(), np.array([1.0, 0.5]))


@pytest.mark.parametrize(
    ("env", "single", "size"),
    [
        (treasure, treasure, 2),
        (summed, summed, 1),
        (lambda: MOSyncVectorEnv([treasure] * 2), treasure, 2),
    ],
)
def test_mo_gymnasiums_frames_are_those_of_a_plain_loop(client, env, single, size):
    batch = collect(client, 80, env=env, num_envs=2, seed=0)
    assert batch["next/reward"].shape == (1, 2, 40, size)
    assert batch["next/terminated"].any()
    assert batch["next/truncated"].any()
    for index in range(2):
        alone = single()
        observation, _ = alone.reset(seed=forebay.env_seed(0, 0, index))
        for step in range(40):
            at = 0, index, step
            np.testing.assert_array_equal(batch["observation"][at], observation)
            observation, reward, terminated, truncated, _ = alone.step(batch["action"][at])
            np.testing.assert_array_equal(batch["next/observation"][at], observation)
            np.testing.assert_array_equal(batch["next/reward"][at], np.float32(reward))
            assert batch["next/terminated"][at] == terminated
            assert batch["next/truncated"][at] == truncated
            if terminated or truncated:
                observation, _ = alone.reset()


def adapter_of(env, info_keys=()):
    adapter = adapter_for_batch(env, lambda index: 0, True, EnvOptions.parse(info_keys, None, AUTO))
    adapter.reset(list(range(env.num_envs)), True)
    return adapter


def test_a_score_of_several_numbers_is_skipped():
    adapter = adapter_of(MORecordEpisodeStatistics(MOSyncVectorEnv([treasure])))
    adapter.actions.arrays["action"][:] = 1
    assert adapter.step() == {}
    assert adapter.outcome.arrays["next/terminated"].all()
    np.testing.assert_allclose(adapter.rewards.arrays["next/reward"], [[0.7, -1]])


class Curriculum(Counter):
    def set_params(self, params):
        self.length = params["length"]


@pytest.mark.parametrize("kind", ["DummyVecEnv", "SubprocVecEnv"])
def test_the_envs_within_a_vec_env_get_params_and_the_policy_their_resets_info(kind):
    from stable_baselines3.common import vec_env

    env = getattr(vec_env, kind)([lambda: gym.wrappers.TimeLimit(Curriculum(), 9)])
    adapter = adapter_of(vec_env.VecMonitor(env), ["count"])
    adapter.set_params({"length": 1})
    assert adapter.step() == {0: 1}
    adapter.reset([0], False)
    assert adapter.policy_info()["count"].tolist() == [0]
    adapter.close()


def test_a_pool_gives_the_policy_the_info_of_its_resets():
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=2)
    adapter = adapter_of(pool, ["elapsed_step"])
    for steps in 1, 2:
        adapter.step()
        assert adapter.policy_info()["elapsed_step"].tolist() == [steps] * 2
    adapter.reset([0, 1], False)
    assert adapter.policy_info()["elapsed_step"].tolist() == [0, 0]
