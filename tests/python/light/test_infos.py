"""Values of `info` as envs really give them, from single envs and through vector envs."""

import functools
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import forebay
from support import PATIENCE, collect, failure_of, start
from toys import Counter

KINDS = {
    "single": None,
    "sync": SyncVectorEnv,
    "same step": functools.partial(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP),
    "async": functools.partial(AsyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP),
    "list": lambda envs: wrappers.DictInfoToList(SyncVectorEnv(envs)),
}


def informed(kind, infos):
    """Two envs with episodes of 3 steps. `infos()` lists the infos; env 1 is a step ahead in it."""
    shifts = iter(range(2))

    class Informed(Counter):
        def __init__(self, shift):
            super().__init__()
            self.infos, self.at = infos(), shift

        def step(self, action):
            self.at += 1
            return *super().step(action)[:4], self.infos[(self.at - 1) % len(self.infos)]

    if KINDS[kind] is None:
        return {"env": lambda: Informed(next(shifts)), "num_envs": 2}
    make = KINDS[kind]
    return {"env": lambda: make([functools.partial(Informed, shift) for shift in range(2)])}


@pytest.mark.parametrize("kind", KINDS)
def test_values_survive_a_change_of_type(client, kind):
    columns = {
        "cost": [0, 0.5, 2],
        "sum": [np.int64(0), np.float32(0.25), True],
        "pair": [[0, 1], [0.5, 1], [2, 3]],
        "flag": [np.False_, np.True_, np.float32(1)],
        "id": [2**60 + 1, 2**60 + 3, 2**60 + 5],
    }

    def infos():
        steps = [{key: values[i] for key, values in columns.items()} for i in range(3)]
        return [{**step, "deep": {"cost": step["cost"]}} for step in steps]

    batch = collect(client, 6, **informed(kind, infos), info_keys=[*columns, "deep"])
    for name, values in {**columns, "deep/cost": columns["cost"]}.items():
        assert batch[f"next/info/{name}"].tolist() == [[values, values[1:] + values[:1]]], name


@pytest.mark.parametrize("kind", KINDS)
def test_a_fill_value_stands_in_and_sets_the_dtype(client, kind):
    def infos():
        last = {"is_success": np.float32(1), "stats": {"r": 3, "other": 1}, "xy": np.ones(2)}
        return [{"lives": 2}, {"is_success": None, "lives": 2}, {**last, "lives": 1}]

    fills = {"is_success": False, "stats": {"r": np.nan}, "xy": np.zeros(2, "f4"), "lives": 0}
    batch = collect(client, 6, **informed(kind, infos), info_keys=fills)
    for name, expected in {
        "is_success": np.array([False, False, True]),
        "stats/r": np.array([np.nan, np.nan, 3]),
        "xy": np.float32([[0, 0], [0, 0], [1, 1]]),
        "lives": np.array([2, 2, 1]),
    }.items():
        both = np.stack([expected, np.roll(expected, -1, axis=0)])
        np.testing.assert_array_equal(batch[f"next/info/{name}"][0], both, strict=True)
    assert "next/info/stats/other" not in batch


@pytest.mark.parametrize(
    ("infos", "keys", "advice"),
    [
        ([{}, {}, {"is_success": True}], ["is_success"], 'info_keys={"is_success": False}'),
        ([{"a": {"b": 1, "c": 1}}, {"a": {"b": 1}}], ["a"], 'info_keys={"a": {"c": 0.0}}'),
        ([{"x": 0}, {"x": 0.5}], {"x": 0}, "cannot hold 0.5. A fill value sets the dtype"),
        ([{"x": False}, {"x": 2}], ["x"], 'info_keys={"x": 0.0}'),
        ([{"x": 1}, {"x": 2**53 + 1}], ["x"], 'info_keys={"x": 0}'),
    ],
)
def test_a_value_that_cannot_be_stored_is_met_with_the_fill_to_give(client, infos, keys, advice):
    assert advice in failure_of(client, **informed("single", lambda: infos), info_keys=keys)


@pytest.mark.parametrize("kind", ["single", "sync", "same step", "async"])
def test_a_value_that_was_not_asked_for_never_ends_a_worker(client, kind):
    def infos():
        odd = [0, None, 1, np.nan, 2**80, "text", np.zeros(2), np.zeros(3), {"a": 1}, 2.5]
        odd += [[[1], [2, 3]], {"r": "best"}, {"r": [1, 2]}, threading.Lock(), (1, "a"), 1j]
        names = "x", "_x", "episode", "action_mask", 7
        return [{"asked": 1, **dict.fromkeys(names, value)} for value in odd]

    batch = collect(client, 2 * 48, **informed(kind, infos), info_keys=["asked"])
    assert (batch["next/info/asked"] == 1).all()
    assert batch["next/observation"][0, :, :, 0].tolist() == [[1, 2, 3] * 16] * 2


def test_a_key_that_a_vector_wrapper_adds_is_kept_on_an_episodes_last_step(client):
    class Doubles(gym.vector.VectorWrapper):
        def step(self, actions):
            *result, info = self.env.step(actions)
            return *result, {**info, "double": 2 * result[1]}

    def env():
        return Doubles(SyncVectorEnv([Counter], autoreset_mode=AutoresetMode.SAME_STEP))

    batch = collect(client, 3, env=env, info_keys={"double": 0.0, "count": 0})
    assert batch["next/info/double"].ravel().tolist() == [2, 2, 2]
    assert batch["next/info/count"].ravel().tolist() == [1, 2, 3]


def test_the_command_line_takes_fill_values(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=2, total_frames=2)
    flags = ["--server", client.address, "--collector", "c", "--env", "FrozenLake-v1"]
    command = [sys.executable, "-m", "forebay.worker", *flags, "--info-keys", "prob,won=false"]
    with start(command) as process:
        batch = collector.next(PATIENCE)
        process.terminate()
    assert (batch["next/info/prob"] > 0).all()
    np.testing.assert_array_equal(batch["next/info/won"], [[False, False]], strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"info_keys": {"x": "none"}}, "only bools, integers and floats"),
        ({"info_keys": {"x": {}}}, "empty dict"),
        ({"autoreset": "SameStep"}, 'it must be "same_step"'),
        ({"final_observation": True}, "final_observation must be text"),
        ({"env": "native:CartPole-v1", "final_observation": None}, "leave out autoreset"),
    ],
)
def test_bad_options_are_refused_before_a_worker_starts(client, options, message):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=2)
    with pytest.raises(forebay.InvalidArgument, match=message):
        collector.spawn_workers(1, **{"env": Counter, **options})
