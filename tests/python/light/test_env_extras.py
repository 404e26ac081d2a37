"""A policy's `info` and `explore`, an env's `set_params`, vector rewards, and broken spaces."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import forebay
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.envs import SingleEnvs
from forebay._process.vector_kinds import adapter_for_batch
from support import PATIENCE, collect, recorded_warnings
from toys import Counter, Scripted

KINDS = {
    "single": lambda make: make,
    "next_step": lambda make: lambda: SyncVectorEnv([make]),
    "same_step": lambda make: lambda: SyncVectorEnv([make], autoreset_mode=AutoresetMode.SAME_STEP),
    "async": lambda make: lambda: AsyncVectorEnv([make]),
}


def started(env, info_keys=()):
    """The env's adapter, after its first reset."""
    options = EnvOptions.parse(info_keys, None, AUTO)
    if hasattr(env, "num_envs"):
        adapter = adapter_for_batch(env, lambda index: 0, False, options)
    else:
        adapter = SingleEnvs([env], lambda index: 0, options)
    adapter.reset([0], True)
    return adapter


def tells_info():
    return lambda observations, info: {"action": np.zeros(1, np.int64), "told": info}


@pytest.mark.parametrize("kind", KINDS)
def test_a_policy_gets_the_info_of_the_last_step_or_reset(client, kind):
    env = KINDS[kind](lambda: gym.wrappers.RecordEpisodeStatistics(Paid()))
    keys = {"count": None, "pay": {"last": -1.0}, "episode": {"r": -1.0}}
    batch = collect(client, 7, env=env, policy=tells_info, info_keys=keys)
    assert batch["told/count"].ravel().tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert batch["told/pay/last"].ravel().tolist() == [-1, 1, 1, -1, 1, 1, -1]
    assert set(batch["told/episode/r"].ravel()) == {-1}
    assert batch["next/info/count"].ravel().tolist() == [1, 2, 3, 1, 2, 3, 1]


def test_a_same_step_env_with_one_info_gives_fills_after_an_end():
    class Batch:
        num_envs, autoreset_mode = 1, "same_step"
        single_observation_space, single_action_space = spaces.Discrete(9), spaces.Discrete(2)

        def reset(self):
            return [0], {"cost": [1.0]}

        def step(self, actions):
            info = {"cost": [2.0], "final_obs": [1], "action_mask": np.array([[0, 1]])}
            return [0], [0], [True], [False], info

    adapter = started(Batch(), {"cost": 0.0, "action_mask": [1, 1]})
    assert adapter.policy_info()["cost"].tolist() == [1]
    adapter.step()
    adapter.reset([0], False)
    info = adapter.policy_info()
    assert (info["cost"].tolist(), info["action_mask"].tolist()) == ([0], [[0, 1]])


def test_a_key_that_a_reset_lacks_needs_a_fill_value():
    with pytest.raises(forebay.InvalidArgument, match=r'takes info, but .* "pay".* fill value'):
        started(Paid(), ["pay"]).policy_info()


class Paid(Counter):
    """Pays what was published before its episode began."""

    pay = next_pay = 1.0

    def set_params(self, params):
        self.next_pay = params["pay"]

    def reset(self, **options):
        self.pay = self.next_pay
        return super().reset(**options)

    def step(self, action):
        observation, _, *flags, info = super().step(action)
        return observation, self.pay, *flags, {**info, "pay": {"last": self.pay}}


@pytest.mark.parametrize("kind", KINDS)
def test_an_env_beneath_wrappers_gets_the_published_numbers(client, kind):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    collector.publish(params={"pay": 2})
    env = KINDS[kind](lambda: gym.wrappers.TimeLimit(Paid(), 9))
    with collector.spawn_workers(1, env, max_restarts=0):
        assert collector.next(PATIENCE)["next/reward"].ravel().tolist() == [2, 2, 2, 2]
        collector.publish(params={"pay": 3})
        assert collector.next(PATIENCE)["next/reward"].ravel().tolist() == [2, 2, 3, 3]


def test_only_the_outermost_set_params_is_called_and_only_with_new_numbers():
    calls = []
    env = gym.wrappers.TimeLimit(Paid(), 9)
    env.set_params = calls.append
    adapter = started(env)
    for params in {}, {"x": 1}, {"x": 1}, {"x": 2}:
        adapter.set_params(params)
    assert calls == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    "method",
    [
        lambda mass, length: 1 / 0,
        lambda mass=1.0, length=None: 1 / 0,
        lambda **params: 1 / 0,
        lambda: 1 / 0,
    ],
)
def test_an_unrelated_set_params_is_passed_over_with_one_line_of_log(method, caplog):
    calls = []
    for _ in range(2):
        env = gym.wrappers.TimeLimit(Counter(), 9)
        env.set_params, env.env.set_params = method, calls.append
        started(env).set_params({"x": 1})
    assert calls == [{"x": 1}] * 2
    assert caplog.text.count("does not take one dict") == 1


def test_an_unrelated_set_params_is_passed_over_in_a_vector_envs_processes(client):
    class Physical(Counter):
        def set_params(self, mass, length):
            raise AssertionError

    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    collector.publish(params={"epsilon": 0.1})
    with collector.spawn_workers(1, KINDS["async"](Physical), max_restarts=0):
        assert collector.next(PATIENCE)["next/reward"].size == 4


class Batched:
    """Two envs that end in every step, and reset in place."""

    num_envs, autoreset_mode = 2, "same_step"
    single_observation_space = single_action_space = spaces.Discrete(9)

    def __init__(self, final=np.copy, outcome=(0, True, False)):
        self.final, self.outcome = final, outcome

    def reset(self):
        self.buffers = np.zeros((2, 2), np.int64)
        return self.buffers[0], {}

    def step(self, actions):
        self.buffers += 1
        info = {"final_obs": self.final(self.buffers[0])}
        self.buffers[0] = 0
        return self.buffers[0], *(np.full(2, value) for value in self.outcome), info


@pytest.mark.parametrize("final", [lambda o: o, lambda o: [o[0, ...], o[1, ...]]])
def test_a_final_observation_in_the_returned_buffer_is_refused(final):
    with pytest.raises(forebay.InvalidArgument, match=r"same memory .* Copy it"):
        started(Batched(final)).step()


@pytest.mark.parametrize("final", [np.copy, list, lambda o: o.base[1]])
def test_a_final_observation_elsewhere_in_memory_is_stored(final):
    adapter = started(Batched(final))
    adapter.step()
    assert adapter.observations.arrays["observation"].tolist() == [1, 1]


def stepped_with(kind, outcome):
    class Single(Counter):
        def step(self, action):
            return super().step(action)[0], *outcome, {}

    adapter = started(Single() if kind == "single" else Batched(outcome=outcome))
    adapter.step()
    return [array[0] for array in adapter.outcome.arrays.values()]


@pytest.mark.parametrize("kind", ["single", "batched"])
def test_a_reward_must_fit_and_a_flag_must_be_whole(kind):
    assert stepped_with(kind, (2.5, 1.0, 0.0)) == [2.5, True, False]
    assert stepped_with(kind, (True, 0, 2)) == [1, False, True]
    for outcome, message in [
        ((1e300, False, False), r"cannot hold 1e\+300"),
        ((0, 0.01, False), 'terminated" must be true or false, not 0.01'),
        ((0, False, np.nan), 'truncated" must be true or false, not nan'),
    ]:
        with pytest.raises(forebay.InvalidArgument, match=message):
            stepped_with(kind, outcome)


class TwoAims(Counter):
    reward_space = spaces.Box(0, 9, (2,))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([1, observation[0]]), *rest


def test_a_reward_may_be_a_vector(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=6)
    with collector.spawn_workers(1, TwoAims, num_envs=2, max_restarts=0):
        assert collector.next(PATIENCE)["next/reward"].tolist() == [[[[1, 1], [1, 2], [1, 3]]] * 2]
    assert [(e["return"], e["returns"]) for e in collector.episodes()] == [(9, [3, 6])] * 2


def test_a_wrapper_may_sum_a_vector_reward():
    summed = gym.wrappers.TransformReward(TwoAims(length=1), np.sum)
    adapter = started(gym.wrappers.RecordEpisodeStatistics(summed))
    assert adapter.step() == {0: 2}
    assert adapter.rewards.arrays["next/reward"].tolist() == [[2]]


@pytest.mark.parametrize(
    ("declared", "rewards", "message"),
    [
        (None, [[1, 2]], "must declare its shape as reward_space"),
        (2, [[1, 2, 3]], r'"next/reward" must have the shape \[2\], not \[3\]'),
        (2, [[1, 2], 1], r'"next/reward" must have the shape \[2\], not \[1\]'),
    ],
)
def test_a_reward_of_another_size_is_refused(declared, rewards, message):
    env = Scripted(lambda o, _, *rest: (o, rewards[int(o[0]) - 1], *rest))
    env.reward_dim = declared
    adapter = started(env)
    for _ in rewards[1:]:
        adapter.step()
    with pytest.raises(forebay.InvalidArgument, match=message):
        adapter.step()


def breaks_at_second_step(value):
    def observe(observation):
        return value if observation[0] == 2 else {"small": observation.astype(np.int8)}

    space = spaces.Dict(small=spaces.Box(0, 9, (1,), np.int8))
    return gym.wrappers.TransformObservation(Counter(), observe, space)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"small": 1}, r'"observation/small" must have the shape \[1\], not \[\]'),
        ({"small": [300]}, '"observation/small" is int8, which cannot hold 300'),
        ({"small": [0.5]}, '"observation/small" is int8'),
        ({"small": [1], "more": [1]}, 'not a dict of "more", "small"'),
    ],
)
@pytest.mark.parametrize("kind", ["single", "next_step", "same_step"])
def test_no_vector_env_hides_an_observation_that_breaks_its_space(kind, value, message):
    adapter = started(KINDS[kind](lambda: breaks_at_second_step(value))())
    adapter.step()
    with pytest.raises(forebay.InvalidArgument, match=message):
        adapter.step()


def test_a_broken_observation_in_a_subprocess_is_named_with_its_step(client):
    env = KINDS["async"](lambda: breaks_at_second_step({"small": 1}))
    with recorded_warnings() as warned:
        assert collect(client, 8, env=env)["collector/mask"].sum() == 1
        client.close()
        assert "step 2: " in warned()
        assert '"observation/small" must have the shape [1]' in warned()


def test_an_evaluation_without_exploration_tells_the_policy(client):
    class PaysActions(Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action, *rest

    def policy():
        return lambda _, explore, params: np.array([explore + 2 * int(params["epsilon"])])

    collector = client.create_collector("c", num_workers=1, frames_per_batch=3)
    collector.publish(params={"epsilon": 1})
    with collector.spawn_workers(1, PaysActions, policy, max_restarts=0):
        returns = [
            collector.evaluate(1, PATIENCE, explore=on)[0]["return"] for on in (None, False, True)
        ]
        collector.evaluate(1, explore=False)
        assert collector.next()["action"].ravel().tolist() == [3, 3, 3]
    assert returns == [9, 0, 9]


def test_workers_for_evaluation_and_for_collection_do_not_replace_each_other(client):
    table = client.create_table("t", 100)
    collector = client.create_collector("c", "async", tables=[table])
    collecting = collector.spawn_workers(1, Counter)
    collector.spawn_workers(1, lambda: Counter(4), for_evaluation=True)
    judging = collector.spawn_workers(1, lambda: Counter(5), for_evaluation=True, replace=True)
    assert collector.workers == [collecting, judging]
    assert [episode["length"] for episode in collector.evaluate(2, PATIENCE)] == [5, 5]
