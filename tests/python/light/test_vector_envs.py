"""Gymnasium's vector envs, under each way of resetting."""

import copy
import functools
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

from support import PATIENCE, all_rows, assert_same, collect, failure_of
from toys import Counter


def counters(kind, mode=AutoresetMode.NEXT_STEP, **options):
    """Episodes of 3 and of 2 steps."""
    envs = [functools.partial(Counter, length) for length in (3, 2)]
    return kind(envs, autoreset_mode=mode, **options)


@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_reset_is_never_a_frame(client, kind, mode, scored):
    def env():
        vector = counters(kind, mode, copy=False)
        return wrappers.RecordEpisodeStatistics(vector) if scored else vector

    collector = client.create_collector("c", num_workers=1, frames_per_batch=14)
    with collector.spawn_workers(1, env, info_keys=["count"]):
        batch = collector.next(PATIENCE)
        evaluated = collector.evaluate(4)
        again = collector.next()
    counts = np.array([[[0, 1, 2, 0, 1, 2, 0], [0, 1, 0, 1, 0, 1, 0]]])
    for frames in batch, again:
        np.testing.assert_array_equal(frames["observation"][..., 0], counts)
        np.testing.assert_array_equal(frames["next/observation"][..., 0], counts + 1)
        np.testing.assert_array_equal(frames["next/info/count"], counts + 1)
        assert (frames["next/reward"] == 1).all()
    assert sorted(episode["length"] for episode in evaluated) == [2, 2, 3, 3]
    for episode in collector.episodes() + evaluated:
        assert episode.get("env_return") == (episode["length"] if scored else None)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_what_its_envs_give_singly(client, mode):
    def vector():
        def single():
            return gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))

        env = SyncVectorEnv([single] * 3, autoreset_mode=mode)
        # This changes the metadata that the two share.
        SyncVectorEnv([single], autoreset_mode=AutoresetMode.SAME_STEP)
        return env

    singly = collect(client, 300, env="CartPole-v1", num_envs=3, seed=1)
    collector = client.create_collector("c", num_workers=1, frames_per_batch=300)
    with collector.spawn_workers(1, vector, seed=1):
        assert_same(collector.next(PATIENCE), singly)
    assert {episode["env_return"] - episode["return"] for episode in collector.episodes()} == {0}


class Remembers(gym.vector.VectorObservationWrapper):
    def observations(self, observations):
        return observations


class Shifts(gym.vector.VectorWrapper):
    def reset(self, **options):
        observations, info = self.env.reset(**options)
        return observations + 100, info

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        return observations + 100, *rest


def test_a_spawned_envs_reused_buffer_is_guarded_too(client):
    def env():
        return counters(AsyncVectorEnv, AutoresetMode.SAME_STEP, context="spawn")

    assert collect(client, 6, env=env)["next/observation"].ravel().tolist() == [1, 2, 3, 1, 2, 1]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_guarded_env_can_step_a_copy_of_itself(client, kind):
    class LooksAhead(Counter):
        is_copy = False

        def step(self, action):
            if not self.is_copy:
                twin = copy.deepcopy(self)
                twin.is_copy = True
                twin.step(action)
            return super().step(action)

    def env():
        return kind([lambda: LooksAhead(3)], autoreset_mode=AutoresetMode.SAME_STEP)

    assert collect(client, 4, env=env)["next/observation"].ravel().tolist() == [1, 2, 3, 1]


def test_a_wrapper_that_misses_final_observations_is_refused(client):
    def env():
        return Shifts(SyncVectorEnv([lambda: Counter(1)], autoreset_mode=AutoresetMode.SAME_STEP))

    message = failure_of(client, env=env)
    assert "Shifts changes the vector env's observations, but not the final" in message


def test_a_wrapper_that_changes_final_observations_alike_is_taken(client):
    class Raises(gym.vector.VectorWrapper):
        """It changes first observations, and happens to leave the values of final ones."""

        def step(self, actions):
            observations, *outcome, info = self.env.step(actions)
            for index in np.flatnonzero(info.get("_final_obs", False)):
                info["final_obs"][index] = np.maximum(info["final_obs"][index], 2)
            return np.maximum(observations, 2), *outcome, info

    batch = collect(client, 6, env=lambda: Raises(counters(SyncVectorEnv, AutoresetMode.SAME_STEP)))
    assert batch["next/observation"].ravel().tolist() == [2, 2, 3, 2, 2, 2]


def test_a_users_observation_wrapper_is_never_shown_a_partial_reset(client):
    message = failure_of(client, env=lambda: Remembers(counters(SyncVectorEnv)))
    assert "or a wrapper around it" in message


@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, AsyncVectorEnv, functools.partial(AsyncVectorEnv, context="spawn")]
)
def test_each_env_draws_its_own_numbers_and_repeats_them(client, kind):
    class Draws(Counter):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Box(0, 1000, (1,))

        def step(self, action):
            draws = [np.random.rand(), random.random(), *self.observation_space.sample()]
            return *super().step(action)[:4], {"draws": np.array(draws)}

    first, again = (
        collect(client, 4, env=lambda: kind([Draws] * 2), info_keys=["draws"], seed=0)
        for _ in range(2)
    )
    assert_same(again, first)
    assert len(np.unique(first["next/info/draws"])) == 12


NEXT_STEP_ONLY = {
    "no shared memory": lambda: counters(AsyncVectorEnv, shared_memory=False),
    "a wrapper with state": lambda: wrappers.NormalizeReward(counters(SyncVectorEnv)),
}


@pytest.mark.parametrize("env", NEXT_STEP_ONLY.values(), ids=NEXT_STEP_ONLY)
def test_an_env_that_resets_on_its_next_step_feeds_tables(client, env):
    class Clock:
        def initial_state(self):
            return 0

        def __call__(self, observations, state):
            return {"action": [0, 0], "next/state": state + 1}

    table = client.create_table("t", 1000)
    collector = client.create_collector("c", "async", tables=["t"], total_frames=60)
    with collector.spawn_workers(1, env, Clock, info_keys=["count"]) as workers:
        workers.wait(PATIENCE)
    rows = all_rows(table)
    assert 60 <= len(table) == collector.frames <= 61
    for name in "observation", "state":
        np.testing.assert_array_equal(rows[name].ravel(), rows["collector/step"])
    for name in "next/observation", "next/info/count":
        np.testing.assert_array_equal(rows[name].ravel(), rows["collector/step"] + 1)
    assert {episode["length"] for episode in collector.episodes()} == {2, 3}


def test_gymnasiums_own_vector_cartpole_is_refused_for_batches(client):
    message = failure_of(client, env=lambda: gym.make_vec("CartPole-v1", 2))
    assert "only on its next step" in message


def test_num_envs_must_agree_with_a_vector_env(client):
    message = failure_of(client, env=lambda: counters(SyncVectorEnv), num_envs=3)
    assert "num_envs is 3, but the env is a vector env of 2" in message
