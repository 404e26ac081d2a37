"""Envs that put a final observation in their own info, alone and within vector envs."""

import functools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import PassiveEnvChecker, TimeLimit, TransformObservation, TransformReward

import forebay
from support import PATIENCE, collect, recorded_warnings
from toys import Counter, ResetsItself


class ReportsRaw(Counter):
    """It never resets itself, and its info has the count before scaling."""

    def __init__(self, scale=10):
        super().__init__()
        self.scale = scale

    def step(self, action):
        count, *outcome, _ = super().step(action)
        return count * self.scale, *outcome, {"terminal_observation": count.copy()}


class Resets(gym.Wrapper):
    def step(self, action):
        count, *outcome, info = self.env.step(action)
        if any(outcome[1:]):
            info = {"final_obs": count.copy()}
            count, _ = self.env.reset()
        return count, *outcome, info


class Doubles(gym.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


def tenfold(env):
    return TransformObservation(env, lambda count: 10 * count, None)


def refusal(client, **options):
    """The first batch has the two steps before the episode's last, and the error follows it."""
    collector = client.create_collector("c", num_workers=1, frames_per_batch=8)
    with recorded_warnings():
        with collector.spawn_workers(1, max_restarts=0, **options):
            assert collector.next(PATIENCE)["collector/mask"].sum() == 2
            with pytest.raises(forebay.Error) as raised:
                collector.next(PATIENCE)
        client.close()
    return str(raised.value)


def following(client, env, **options):
    return collect(client, 4, env=env, **options)["next/observation"].ravel().tolist()


@pytest.mark.parametrize("env", [lambda: TransformReward(ResetsItself(), abs), ReportsRaw])
def test_two_different_final_observations_are_refused_until_the_mode_is_given(client, env):
    message = refusal(client, env=env)
    assert 'pass autoreset="same_step"; if not, pass autoreset="disabled"' in message


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        (lambda: tenfold(ResetsItself()), {"autoreset": "same_step"}, [10, 20, 30, 10]),
        (lambda: Doubles(ResetsItself("last")), {"final_observation": "last"}, [2, 4, 6, 2]),
        (lambda: Doubles(Resets(tenfold(Counter()))), {"autoreset": "same_step"}, [20, 40, 60, 20]),
        (lambda: TimeLimit(ResetsItself(), 2), {"autoreset": "same_step"}, [1, 2, 1, 2]),
        (ReportsRaw, {"autoreset": "disabled"}, [10, 20, 30, 10]),
        (lambda: ReportsRaw(1), {}, [1, 2, 3, 1]),
    ],
)
def test_a_single_envs_final_observation_passes_through_its_wrappers(
    client, env, options, expected
):
    assert following(client, env, **options) == expected


def test_a_same_step_env_that_lacks_the_key_is_refused(client):
    message = refusal(client, env=lambda: ResetsItself("last"), autoreset="same_step")
    assert 'it has "last". Name the key' in message


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_an_env_that_resets_itself_within_a_vector_env_is_refused(client, kind):
    message = refusal(client, env=lambda: kind([ResetsItself]))
    assert 'pass final_observation="final_obs"; if not, remove the key' in message


@pytest.mark.parametrize(
    ("kind", "mode", "key"),
    [
        (SyncVectorEnv, AutoresetMode.NEXT_STEP, "final_obs"),
        (SyncVectorEnv, AutoresetMode.SAME_STEP, "final_obs"),
        (SyncVectorEnv, AutoresetMode.SAME_STEP, "last"),
        (functools.partial(AsyncVectorEnv, context="spawn"), AutoresetMode.NEXT_STEP, "last"),
    ],
)
def test_a_named_key_is_taken_from_the_envs_within_a_vector_env(client, kind, mode, key):
    def env():
        return kind([lambda: tenfold(ResetsItself(key))], autoreset_mode=mode)

    np.testing.assert_array_equal(following(client, env, final_observation=key), [10, 20, 30, 10])


@pytest.mark.parametrize(("in_place", "changed"), [(True, 0), (True, 1), (False, 2)])
def test_a_wrapper_that_changes_only_some_observations_is_refused_too(client, in_place, changed):
    class Replaces(gym.vector.VectorWrapper):
        def step(self, actions):
            observations, *rest = self.env.step(actions)
            observations = observations if in_place else observations.copy()
            observations[observations == changed] = 9
            return observations, *rest

    def env():
        return Replaces(SyncVectorEnv([Counter], autoreset_mode=AutoresetMode.SAME_STEP))

    assert "Replaces changes the vector env's observations" in refusal(client, env=env)


class OwnLimit(TimeLimit):
    pass


class EndsAtTwo(gym.Wrapper):
    def __init__(self, env, _steps):
        super().__init__(env)

    def step(self, action):
        count, reward, terminated, _, info = self.env.step(action)
        return count, reward, terminated, bool(count.max() == 2), info | {"final_obs": count}


class RewindsAtThree(gym.Wrapper):
    """It ends the episode, and rewinds the observation in place, with no reset and no final one."""

    def step(self, action):
        count, reward, *_, info = self.env.step(action)
        truncated = bool(count.max() == 3)
        count %= 3
        return count, reward, False, truncated, info


class PlaysOn(gym.Wrapper):
    """As after a lost life, a reset in mid-game is only a step."""

    has_begun = False

    def reset(self, **options):
        if self.has_begun:
            return self.env.step(0)[0], {}
        self.has_begun = True
        return self.env.reset(**options)


class ResetsWithNoKey(Resets):
    def step(self, action):
        return *super().step(action)[:4], {}


@pytest.mark.parametrize("limit", [TimeLimit, OwnLimit, EndsAtTwo])
def test_a_time_limit_under_a_wrapper_of_ones_own_needs_no_final_key(client, limit):
    def env():
        return Doubles(limit(ResetsItself(), 2))

    batch = collect(client, 4, env=env, autoreset="same_step")
    assert batch["next/observation"].reshape(4, -1)[:, 0].tolist() == [2, 4, 2, 4]
    assert batch["next/truncated"].reshape(-1).tolist() == [False, True] * 2


class Rebuilds(gym.Wrapper):
    """It resets itself by making a new env, and gives no final observation."""

    def __init__(self, make):
        super().__init__(make())
        self.make = make

    def step(self, action):
        count, *outcome, info = self.env.step(action)
        if any(outcome[1:]):
            self.env = self.make()
            count, _ = self.env.reset()
        return count, *outcome, info


class RebuiltAtEachReset(gym.Wrapper):
    def reset(self, **options):
        self.env = ResetsItself("last")
        return self.env.reset(**options)


@pytest.mark.parametrize(
    "env",
    [
        lambda: RebuiltAtEachReset(ResetsItself("last")),
        lambda: Rebuilds(Counter),
        lambda: ResetsWithNoKey(PlaysOn(TimeLimit(Counter(length=100), 3))),
        lambda: RewindsAtThree(Counter(length=100)),
        lambda: Rebuilds(lambda: TimeLimit(Counter(length=100), 3)),
    ],
)
def test_a_final_observation_that_a_wrapper_loses_is_refused(client, env):
    assert "final_observation" in refusal(client, env=env, autoreset="same_step")


def test_gymnasiums_checker_sees_that_reset_takes_a_seed(client):
    def env():
        warnings.filterwarnings("error", ".*reset.*seed")
        return PassiveEnvChecker(ResetsItself())

    assert following(client, env, autoreset="same_step") == [1, 2, 3, 1]
