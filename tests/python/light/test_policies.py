"""Policies in NumPy, and the built-in one."""

import os
import random

import numpy as np
import pytest
from gymnasium import spaces

import forebay
from support import PATIENCE, assert_same, collect, failure_of, recorded_warnings, wait_until
from toys import Counter, Echo, Scripted, always_one


class OneWeight:
    weight = 0

    def load_state_dict(self, weights):
        self.weight = weights["w"]

    def __call__(self, observations):
        return np.full(len(observations), self.weight)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_every_action_matches_its_policy_version(client, mode):
    collector = client.create_collector("c", mode, num_workers=2, frames_per_batch=64)
    with collector.spawn_workers(2, Counter, OneWeight, num_envs=2):
        for version in 0, 1, 2:
            assert version == 0 or collector.publish({"w": version}) == version
            for batch in collector:
                np.testing.assert_array_equal(batch["action"], batch["collector/policy_version"])
                if batch["action"].max() == version:
                    break
                assert mode == "async"


def test_params_need_not_be_published_before_the_workers_start(client):
    def policy():
        return lambda observations, params: {"action": [0], "seen": [[params["a"], params["b"]]]}

    collector = client.create_collector("c", num_workers=1, frames_per_batch=1)
    with collector.spawn_workers(1, Counter, policy):
        wait_until(lambda: [w["state"] for w in collector.status()["workers"]] == ["idle"])
        collector.publish(params={"a": 1, "b": np.float32(2)})
        assert collector.next()["seen"].tolist() == [[[1, 2]]]
        collector.publish({}, {"b": np.array([0.5])})
        assert collector.next()["seen"].tolist() == [[[1, 0.5]]]


def test_state_begins_anew_with_each_episode_and_is_stored_once(client):
    class Sums:
        def initial_state(self):
            return np.float32([100, 200]), 0

        def __call__(self, observations, state):
            total, calls = state
            total += observations
            return {"action": calls, "next/state": (total, calls + 1), "head": {"value": -total}}

    lengths = iter([2, 3])
    batch = collect(client, 8, env=lambda: Counter(next(lengths)), policy=Sums, num_envs=2)
    assert [name for name in batch if "state" in name] == ["state/0", "state/1"]
    assert batch["state/1"].tolist() == batch["action"].tolist() == [[[0, 1, 0, 1], [0, 1, 2, 0]]]
    assert batch["state/0"][0, 1].tolist() == [[100, 200], [100, 200], [101, 201], [100, 200]]
    np.testing.assert_array_equal(batch["head/value"], -batch["state/0"] - batch["observation"])


def test_warm_up_replaces_the_action_and_keeps_other_outputs(client):
    def policy():
        return lambda observations: {"action": [3], "value": observations[:, 0]}

    batch = collect(client, 60, 1, {"init_random_frames": 40}, env=Counter, policy=policy, seed=0)
    assert batch["collector/policy_version"].tolist() == [[-1] * 40 + [0] * 20]
    assert set(batch["action"][0, :40]) == {0, 1, 2, 3}
    assert set(batch["action"][0, 40:]) == {3}
    np.testing.assert_array_equal(batch["value"], batch["observation"][..., 0])


def test_warm_up_replaces_the_outputs_that_describe_the_policys_action(client):
    outputs = {
        "action_log_prob": [-7.0],
        "sample_log_prob": np.float16([[-7]]),
        "log_probs": [[-7.0, -7.0]],
        "head": {"log_prob": [-7.0], "raw_action": [3]},
        "log_pi": [-7.0],
        "prev_action": [2],
        "last_log_prob": [-7.0],
        "chosen_action_value": [[5.0]],
        "action_value": [[5.0] * 4],
    }
    options = {"init_random_frames": 1}
    batch = collect(
        client, 2, 1, options, env=Counter, policy=lambda: lambda o: {"action": [3], **outputs}
    )
    for name, expected in {
        "action_log_prob": [-np.log(4), -7],
        "sample_log_prob": [-np.log(4), -7],
        "log_probs": [np.nan, np.nan, -7, -7],
        "head/log_prob": [-np.log(4), -7],
        "log_pi": [-np.log(4), -7],
        "prev_action": [2, 2],
        "last_log_prob": [-7, -7],
        "head/raw_action": [-1, 3],
        "chosen_action_value": [np.nan, 5],
        "action_value": [5] * 8,
    }.items():
        np.testing.assert_allclose(batch[name].ravel(), expected, 1e-3, err_msg=name)


def test_warm_up_gives_the_whole_actions_log_prob_to_none_of_its_parts(client):
    outputs = {"action": [3], "move_log_prob": [-7.0], "log_prob_aim": [-7.0], "log_probs": [-7.0]}
    options = {"init_random_frames": 1}
    batch = collect(client, 1, 1, options, env=Counter, policy=lambda: lambda o: outputs)
    assert np.isnan([batch["move_log_prob"], batch["log_prob_aim"]]).all()
    assert batch["log_probs"].item() == pytest.approx(-np.log(4))


def test_the_log_prob_of_a_warm_up_action_allows_for_bounds_and_masks(client):
    low, high = np.float32([-1, 2, -np.inf, -np.inf]), np.float32([4, np.inf, 1, np.inf])
    actions = spaces.Dict(
        arm=spaces.Box(low, high), gears=spaces.MultiDiscrete([2, 3]), key=spaces.Discrete(5)
    )

    class Masked(Echo):
        def __init__(self):
            self.action_space = actions
            mask = spaces.Dict(key=spaces.MultiBinary(5))
            self.observation_space = spaces.Dict(action_mask=mask)

        def step(self, action):
            return self.observation_space.sample(), 0, False, False, {}

    def policy():
        action = {"arm": [[0, 2, 0, 0]], "gears": [[0, 0]], "key": [0]}
        return lambda observations: {"action": action, "log_prob": [0.0]}

    batch = collect(client, 20, 1, {"init_random_frames": 20}, env=Masked, policy=policy, seed=0)
    _, above, below, free = batch["action/arm"][0].T
    arm = np.exp(2 - above) * np.exp(below - 1) * np.exp(-(free**2) / 2) / np.sqrt(2 * np.pi) / 5
    legal = batch["observation/action_mask/key"][0].sum(1)
    assert len(set(legal)) > 2
    expected = arm / 6 / np.where(legal == 0, 5, legal)
    np.testing.assert_allclose(batch["log_prob"][0], np.log(expected), 1e-5)


@pytest.mark.parametrize("value", [np.float32(np.nan), np.float16(-np.inf)])
def test_an_action_that_is_not_finite_fails_the_worker(client, value):
    def policy():
        return lambda observations: np.array([[0], [value]], value.dtype)

    space = spaces.Box(-1, 1, (1,), value.dtype)
    failure = failure_of(client, env=lambda: Echo(space), policy=policy, num_envs=2)
    assert """the policy's "action" for env 1 is NaN or infinite""" in failure


def test_neither_policy_nor_env_can_change_what_is_stored(client):
    class Vandal(Echo):
        def step(self, action):
            result = super().step(action.copy())
            action[:] = 99
            return result

    def policy():
        kept = []

        def act(observations):
            kept.append(observations)
            observations[:] = len(kept)
            return {"action": np.full((1, 2), len(kept) / 8), "first": kept[0]}

        return act

    batch = collect(client, 3, env=lambda: Vandal(spaces.Box(0, 1, (2,))), policy=policy)
    assert batch["action"][0, :, 0].tolist() == [1 / 8, 2 / 8, 3 / 8]
    assert batch["observation"][0, 1:, 0].tolist() == [1 / 8, 2 / 8]
    assert (batch["first"] == 1).all()


def test_global_generators_differ_between_workers_and_repeat_with_the_seed(client):
    def env():
        def draws(*step):
            sampled = Scripted.observation_space.sample()[0]
            return *step[:4], {"draws": [np.random.rand(), random.random(), sampled]}

        return Scripted(draws)

    def draws(seed):
        return collect(client, 8, 2, env=env, info_keys=["draws"], seed=seed)

    first, neighbour = draws(0), draws(1)
    assert_same(draws(0), first)
    assert len({*first["next/info/draws"].flat, *neighbour["next/info/draws"].flat}) == 48


def test_functions_get_the_index_and_seed_that_they_name(client):
    def policy(worker_index, seed):
        return lambda observations: {"action": [worker_index] * 2, "seed": [seed] * 2}

    def env(seed):
        return Scripted(lambda *step: (*step[:4], {"seed": seed}))

    batch = collect(client, 4, 2, env=env, policy=policy, num_envs=2, info_keys=["seed"], seed=9)
    assert batch["action"][..., 0].tolist() == [[0, 0], [1, 1]]
    expected = [[forebay.env_seed(9, worker, env) for env in (0, 1)] for worker in (0, 1)]
    assert batch["next/info/seed"][..., 0].tolist() == expected
    assert len({*batch["seed"].flat, *batch["next/info/seed"].flat}) == 6


def test_workers_have_one_math_thread_whatever_the_trainer_has(client, monkeypatch):
    def policy():
        return lambda observations: [int(os.environ["OPENBLAS_NUM_THREADS"])]

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "3")
    assert collect(client, 1, env=Counter, policy=policy)["action"] == 1
    assert collect(client, 1, env=Counter, policy=policy, num_threads=2)["action"] == 2


def test_the_mlp_acts_in_the_envs_own_range_shape_and_dtype(client):
    space = spaces.Discrete(3, start=10)
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    collector.publish({"weight": np.zeros((3, 1)), "bias": [0, 0, 1]})
    with collector.spawn_workers(1, lambda: Echo(space), "mlp"):
        assert collector.next(PATIENCE)["action"].tolist() == [[12] * 4]
    box = spaces.Box(5, 6, (2, 2), np.float64)
    action = collect(client, 4, env=lambda: Echo(box), policy=forebay.Mlp("tanh-gaussian"))[
        "action"
    ]
    assert (action.dtype, action.shape, len(np.unique(action))) == ("float64", (1, 4, 2, 2), 16)
    many = spaces.MultiBinary(2)
    assert "need a policy of your own" in failure_of(client, env=lambda: Echo(many), policy="mlp")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda o: 1, '"action" must have the shape [1], with the envs first, not []'),
        (lambda o: [[1]], "not [1,1]"),
        (lambda o: [0.5], '"action" takes whole numbers, not 0.5'),
        (lambda o: {"actions": [1]}, 'a dict without "action"'),
        (lambda o: {"action": [1], "value": 0.5}, '"value" must have the shape [1]'),
        (lambda o: {"action": [1], "observation": o}, '"observation" is given twice'),
        (lambda o: {"action": [1], "collector/x": o}, "the daemon keeps that name"),
        (lambda o: {"action": [1], f"x{o[0, 0]:.0f}": o}, '"x0" from only some calls'),
        (lambda o, state: [1], "needs a method initial_state()"),
        (lambda o, hidden=0: {"action": [1], "next": {"state": o}}, "has no argument state"),
        (lambda o: ([1], [0.5]), "returned a tuple"),
        (lambda o: np.ones((1, 4)), "not [1,4]"),
        (lambda o: np.ones((1,) * (1 + int(o[0, 0] > 0)), np.int64), "not [1,1]"),
        (lambda o: np.full(1, np.nan if o[0, 0] > 0 else 1), "whole numbers, not nan"),
        (lambda o: [1e300], "whole numbers, not 1e+300"),
        (None, "returned None, which cannot be called"),
    ],
)
def test_a_wrong_policy_is_named(client, act, message):
    with recorded_warnings():
        collector = client.create_collector(
            "c", num_workers=1, frames_per_batch=4, on_worker_failure="raise"
        )
        collector.spawn_workers(1, Counter, lambda: act, max_restarts=0)
        with pytest.raises(forebay.WorkerError) as raised:
            list(collector)
        client.close()
    assert message in str(raised.value)


def test_weights_that_a_policy_cannot_take_fail_it(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    collector.publish({"w": 1})
    with recorded_warnings():
        collector.spawn_workers(1, Counter, always_one, max_restarts=0)
        with pytest.raises(forebay.WorkerError, match=r"weights version 1: .* no load_state_dict"):
            collector.next(PATIENCE)
        client.close()
