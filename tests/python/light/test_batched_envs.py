"""Batched envs that are not Gymnasium's."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from support import PATIENCE, all_rows, collect, failure_of
from toys import Counter


def batch_of_counters(mode="same_step", key="last", lengths=(3, 2), truncates=False, **attributes):
    """It derives from nothing and declares no mode. Step n of an episode pays n."""

    class Counters:
        num_envs = len(lengths)
        observation_space = spaces.Box(0, 100, (1,))
        action_space = spaces.Discrete(2)
        counts = np.zeros(len(lengths))

        def reset(self, options=None):
            self.counts = self.counts * ~(options or {}).get("reset_mask", np.True_)
            return self.counts[:, None], {}

        def step(self, actions):
            last = (self.counts + 1) % np.add(lengths, 1)
            done = last == lengths
            self.counts = last * ~done if mode == "same_step" else last
            info = {key: last[:, None], "episode": {"r": 10 * last}, "name": "counters"}
            return self.counts[:, None], last, done & ~np.array(truncates), done & truncates, info

    return type("Counters", (Counters,), attributes)


def stored(client, frames, env, **options):
    table = client.create_table("t", 1000)
    collector = client.create_collector("c", "async", tables=[table], total_frames=frames)
    collector.spawn_workers(1, env, max_restarts=0, **options).wait(PATIENCE)
    return table, collector.episodes()


@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_a_duck_typed_env_is_right_once_its_mode_is_given(client, mode):
    options = {"autoreset": mode, "final_observation": "last"}
    table, episodes = stored(client, 40, batch_of_counters(mode), **options)
    rows = all_rows(table)
    np.testing.assert_array_equal(rows["observation"].ravel(), rows["collector/step"])
    np.testing.assert_array_equal(rows["next/observation"].ravel(), rows["collector/step"] + 1)
    assert {(e["length"], e["return"], e["env_return"]) for e in episodes} == {
        (3, 6, 30),
        (2, 3, 20),
    }


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_the_usual_keys_and_a_declared_mode_need_no_option(client, key):
    env = batch_of_counters(key=key, metadata={"autoreset_mode": "SameStep"})
    assert collect(client, 6, env=env)["next/observation"].ravel().tolist() == [1, 2, 3, 1, 2, 1]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (batch_of_counters(), {}, "Counters is a batch of envs that does not say when"),
        (
            batch_of_counters(lengths=[1]),
            {"autoreset": "same_step"},
            'it has "last", "episode", "name". Name',
        ),
        (
            batch_of_counters(),
            {"autoreset": "same_step", "final_observation": None},
            "final_observation=None",
        ),
        (
            batch_of_counters(observation_space=spaces.Box(0, 100, (2, 1))),
            {"autoreset": "same_step"},
            "as single_observation_space",
        ),
        (
            lambda: SyncVectorEnv([Counter]),
            {"autoreset": "same_step"},
            'the mode of SyncVectorEnv is "next_step"',
        ),
        (lambda: (Counter(), {}), {}, "a tuple has no reset, step"),
    ],
)
def test_what_is_missing_is_named(client, env, options, message):
    assert message in failure_of(client, env=env, **options)


def test_without_final_observations_no_reset_observation_is_stored_as_one(client):
    # The env whose episodes are one truncated step gives no frame at all.
    env = batch_of_counters(lengths=(3, 4, 2, 1), truncates=np.array([False, True, True, True]))
    table, episodes = stored(client, 90, env, autoreset="same_step", final_observation=None)
    rows = all_rows(table)
    names = "observation", "next/observation", "next/reward", "next/terminated", "next/truncated"
    expected = {
        3: [[0, 1, 1, 0, 0], [1, 2, 2, 0, 0], [2, 2, 3, 1, 0]],
        4: [[0, 1, 1, 0, 0], [1, 2, 2, 0, 0], [2, 3, 3, 0, 1]],
        2: [[0, 1, 1, 0, 1]],
    }
    frames = np.hstack([rows[name] for name in names])
    for episode in episodes:
        length = episode["length"]
        assert frames[rows["collector/traj_ids"] == episode["traj_id"]].tolist() == expected[length]
        assert (episode["return"], episode["env_return"]) == (sum(range(length + 1)), 10 * length)
    assert {episode["length"] for episode in episodes} == expected.keys()


def test_a_gymnasium_env_may_have_possible_agents(client):
    env = type("Team", (Counter,), {"possible_agents": ["a", "b"]})
    assert collect(client, 3, env=env)["next/observation"].ravel().tolist() == [1, 2, 3]


def test_stacked_images_are_stored_rightly_without_final_observations(client):
    def env():
        stacked = gym.wrappers.FrameStackObservation(Counter(4, reuses_buffer=False), 2)
        return gym.wrappers.TimeLimit(stacked, next(limits))

    limits = iter([3, 9])
    plain = client.create_table("plain", 100)
    packed = client.create_table("packed", 100, frame_stack=2, frame_capacity=400)
    collector = client.create_collector("c", "async", tables=[plain, packed], total_frames=30)
    collector.spawn_workers(1, env, num_envs=2, final_observation=None).wait(PATIENCE)
    expected, rows = all_rows(plain), all_rows(packed)
    assert expected["next/truncated"].any()
    assert expected["next/terminated"].any()
    for name in "observation", "next/observation":
        np.testing.assert_array_equal(rows[name], expected[name])
