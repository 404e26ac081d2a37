"""Gymnasium envs, their spaces and their infos."""

import dataclasses
import math
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import forebay
from support import PATIENCE, ROOT, assert_same, collect, failure_of
from toys import Counter, Echo, Scripted, nested_space


def test_nested_spaces_become_columns_and_random_actions_fill_them(client):
    batch = collect(client, 2000, env=lambda: Echo(nested_space()), num_envs=2, seed=0)
    expected = {
        "arm/0": ("float64", (2,)),
        "arm/1": ("int64", ()),
        "pixels": ("uint8", (2, 3)),
        "more/keys": ("int8", (3,)),
        "more/gears": ("int64", (2,)),
    }
    for part, (dtype, shape) in expected.items():
        action = batch[f"action/{part}"]
        assert (action.dtype, action.shape) == (dtype, (1, 2, 1000, *shape))
        np.testing.assert_array_equal(batch[f"next/observation/{part}"], action, strict=True)
        np.testing.assert_array_equal(batch[f"observation/{part}"][:, :, 1:], action[:, :, :-1])
    assert set(batch["action/arm/1"].flat) == {-1, 0, 1}
    assert set(batch["action/more/keys"].flat) == {0, 1}
    assert set(batch["action/more/gears"][..., 0].flat) == {10, 11}
    assert set(batch["action/more/gears"][..., 1].flat) == {-2, -1, 0, 1, 2}
    assert set(batch["action/pixels"].flat) == set(range(256))


@pytest.mark.parametrize("vector", [False, True])
def test_a_policy_gets_and_returns_the_spaces_own_nesting(client, vector):
    def policy():
        def act(observations):
            assert isinstance(observations["arm"], tuple)
            assert observations["more"]["keys"].shape == (2, 3)
            return observations

        return act

    def env():
        return Echo(nested_space())

    make = (lambda: gym.vector.SyncVectorEnv([env] * 2)) if vector else env
    batch = collect(client, 4, env=make, policy=policy, num_envs=2)
    for name in filter(lambda name: name.startswith("action/"), batch):
        np.testing.assert_array_equal(batch[name], batch[name.replace("action", "observation")])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-math.inf, math.inf, (2,)),
        spaces.Box(np.float32([0, -math.inf]), np.float32([math.inf, -5])),
        spaces.Box(np.finfo("f8").min, np.finfo("f8").max, (), np.float64),
        spaces.Box(-2, 2, (2, 2), np.float16),
        spaces.Box(0, 1, (3,), np.bool_),
        spaces.Box(np.iinfo("i8").min, np.iinfo("i8").max - 1, (1,), np.int64),
        spaces.MultiDiscrete([[2, 3], [4, 5]], np.int16),
        spaces.Discrete(3, dtype=np.int32),
    ],
    ids=repr,
)
def test_random_actions_stay_within_any_space(client, space):
    class Blind(Echo):
        def reset(self, *, seed=None, options=None):
            return np.zeros(space.shape, space.dtype), {}

        def step(self, action):
            return super().step(np.asarray(action))

    action = collect(client, 50, env=lambda: Blind(space), seed=0)["action"]
    assert action.dtype == (np.int64 if isinstance(space, spaces.Discrete) else space.dtype)
    assert len(np.unique(action)) > 1


def test_info_keys_become_columns(client):
    def env():
        def more(*step):
            return *step[:4], {**step[4], "pose": {"xy": step[0].repeat(2)}, "unwanted": "text"}

        return Scripted(more)

    batch = collect(client, 4, env=env, info_keys=["count", "pose"])
    assert [name for name in batch if "info" in name] == ["next/info/count", "next/info/pose/xy"]
    assert batch["next/info/count"].tolist() == [[1, 2, 3, 1]]
    assert batch["next/info/pose/xy"].tolist() == [[[1, 1], [2, 2], [3, 3], [1, 1]]]


def test_episodes_and_evaluations_carry_the_envs_own_score(client):
    def env():
        scored = gym.wrappers.RecordEpisodeStatistics(Counter())
        return gym.wrappers.TransformReward(scored, lambda reward: reward / 2)

    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    with collector.spawn_workers(1, env, num_envs=2):
        evaluated = collector.evaluate(episodes=5, timeout=PATIENCE)
        assert collector.frames == 0
        collector.next()
    common = {"return": 1.5, "length": 3, "worker": 0, "policy_version": -1, "env_return": 3}
    assert evaluated == [{**common, "traj_id": -1}] * 5
    assert collector.episodes() == [{**common, "traj_id": 0}, {**common, "traj_id": 2}]
    assert collector.episodes() == []


def test_values_are_taken_as_envs_really_give_them(client):
    def loose(observation, reward, terminated, truncated, info):
        reward = [0, 0.5, np.array([2.0])][info["count"] - 1]
        return [info["count"]], reward, np.array([terminated]), int(truncated), info

    batch = collect(client, 3, env=lambda: Scripted(loose))
    assert batch["next/observation"].dtype == np.float32
    assert batch["next/observation"].ravel().tolist() == [1, 2, 3]
    assert batch["next/reward"].ravel().tolist() == [0, 0.5, 2]
    assert batch["next/done"].ravel().tolist() == [0, 0, 1]


def test_an_observation_may_be_any_value_that_its_column_holds_exactly(client):
    def env(scale):
        space = spaces.Dict(bits=spaces.MultiBinary(1), flag=spaces.Box(0, 1, (), np.bool_))
        return lambda: gym.wrappers.TransformObservation(
            Counter(1), lambda count: {"bits": count * scale, "flag": int(count[0])}, space
        )

    batch = collect(client, 1, env=env(1))
    np.testing.assert_array_equal(batch["next/observation/bits"], np.int8([[[1]]]), strict=True)
    np.testing.assert_array_equal(batch["next/observation/flag"], [[True]], strict=True)
    assert '"observation/bits" is int8' in failure_of(client, env=env(0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, *rest: (np.zeros(2), *rest), 'column "observation" must have the shape [1]'),
        (lambda o, *rest: (1.0, *rest), "must have the shape [1], not []"),
        (lambda o, *rest: ([1e300], *rest), "float32, which cannot hold 1e+300"),
        (lambda o, r, *rest: (o, None, *rest), '"reward" holds None'),
        (lambda o, r, *rest: (o, [1, 2], *rest), "reward must be one number"),
        (lambda *step: step[:4], "Gymnasium's API has 5 values"),
        (lambda *step: (*step[:4], {"other": 1}), 'no "count", which info_keys needs'),
        (lambda *step: (*step[:4], {"count": "many"}), "only bools, integers and floats"),
    ],
)
def test_a_wrong_step_is_named(client, change, message):
    assert message in failure_of(client, env=lambda: Scripted(change), info_keys=["count"])


def test_a_space_that_is_no_array_is_named(client):
    space = spaces.Dict(mission=spaces.Text(5))
    assert 'the space of "observation/mission" is Text' in failure_of(
        client, env=lambda: Echo(space)
    )


def test_an_id_that_only_the_trainer_registered_works(client, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Local-v3", lambda: Counter(9), max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for env in "Local-v3", "Local":
        assert collect(client, 3, env=env)["next/truncated"].ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize("how", ["single", "unversioned", "sync", "spawn"])
def test_an_env_function_finds_the_ids_that_the_trainer_registered(client, monkeypatch, how):
    for spec in (
        gym.envs.registration.EnvSpec("Mine/Local-v3", lambda: Counter(9), max_episode_steps=2),
        # Neither one that cannot be sent, nor one that cannot be made, matters while it is unused.
        gym.envs.registration.EnvSpec("Locked-v0", Counter, kwargs={"lock": threading.Lock()}),
        gym.envs.registration.EnvSpec("Absent-v0", "no_such_module:Env"),
    ):
        monkeypatch.setitem(gym.registry, spec.id, spec)

    def single():
        return gym.wrappers.ClipReward(gym.make("Mine/Local-v3"), 0, 1)

    env = {
        "single": single,
        "unversioned": lambda: gym.make("Mine/Local"),
        "sync": lambda: gym.make_vec("Mine/Local-v3", 1, "sync"),
        "spawn": lambda: gym.vector.AsyncVectorEnv([single], context="spawn"),
    }[how]
    assert collect(client, 3, env=env)["next/truncated"].ravel().tolist() == [0, 1, 0]


def test_the_newest_registration_of_an_id_counts(client, monkeypatch):
    spec = dataclasses.replace(gym.spec("Pendulum-v1"), max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)

    def registers():
        gym.register(spec.id, spec.entry_point, max_episode_steps=3)
        return gym.make(spec.id)

    for env, expected in (lambda: gym.make("Pendulum-v1"), [0, 1, 0]), (registers, [0, 0, 1]):
        assert collect(client, 3, env=env)["next/truncated"].ravel().tolist() == expected


def test_stored_actions_replay_in_a_fresh_env_with_the_same_seed(client):
    batch = collect(client, 400, 2, env="CartPole-v1", num_envs=2, seed=5)
    for worker, index in np.ndindex(2, 2):
        env = gym.make("CartPole-v1")
        observation, _ = env.reset(seed=forebay.env_seed(5, worker, index))
        for step in range(100):
            at = worker, index, step
            np.testing.assert_array_equal(batch["observation"][at], observation)
            observation, _, done, _, _ = env.step(batch["action"][at])
            np.testing.assert_array_equal(batch["next/observation"][at], observation)
            if done:
                observation, _ = env.reset()


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_native_envs_match_gymnasiums_step_for_step(client, name):
    batch = collect(client, 3000, env=f"native:{name}", seed=1)
    frames = [{name: column[0, i] for name, column in batch.items()} for i in range(3000)]
    env = gym.make(name)
    for frame in frames:
        if frame["collector/step"] == 0:
            env.reset(seed=0)
        # The state is known only as it was observed, in float32.
        seen = frame["observation"].astype(np.float64)
        env.unwrapped.state = seen if len(seen) == 4 else [math.atan2(seen[1], seen[0]), seen[2]]
        observation, reward, terminated, truncated, _ = env.step(frame["action"])
        np.testing.assert_allclose(frame["next/observation"], observation, rtol=0, atol=1e-6)
        np.testing.assert_allclose(frame["next/reward"], reward, rtol=1e-6, atol=1e-6)
        assert (frame["next/terminated"], frame["next/truncated"]) == (terminated, truncated)
    assert batch["next/done"].sum() >= 15


@pytest.mark.parametrize("policy", [None, "mlp", "python"])
@pytest.mark.parametrize("env", ["id", "vector", "native", "plugin"])
def test_any_env_kind_goes_with_any_policy_kind(client, env, policy):
    envs = {
        "id": "CartPole-v1",
        "vector": lambda: gym.make_vec("CartPole-v1", 2, "sync"),
        "native": "native:CartPole-v1",
        "plugin": f"plugin:{ROOT / 'build/lib/gridworld.so'}",
    }
    make = (lambda: lambda observations: [1] * len(observations)) if policy == "python" else policy
    batch, again = (
        collect(client, 200, env=envs[env], policy=make, num_envs=2, seed=3) for _ in "12"
    )
    assert_same(again, batch)
    assert batch.shape == (1, 2, 100)
    assert (batch["collector/policy_version"] == (-1 if policy is None else 0)).all()
    assert ("action_log_prob" in batch) == (policy == "mlp")
    assert policy != "python" or (batch["action"] == 1).all()
