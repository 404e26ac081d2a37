"""gymnax's functional envs give what a loop over `step_env` does."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.classic_control import Pendulum
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from simulator_frames import (
    SEED,
    adapt,
    assert_both_ends,
    assert_same,
    frame,
    from_adapter,
    from_worker,
    stack,
)

import forebay

LIMIT = 15


def cartpole():
    env, params = gymnax.make("CartPole-v1")
    return env, params.replace(max_steps_in_episode=LIMIT)


def plain_loop(env, params, actions):
    """One env at a time, with none of gymnax's own resetting."""
    step, reset = jax.jit(env.step_env), jax.jit(env.reset_env)
    rows = []
    for key, own in zip(jax.random.split(jax.random.key(SEED), len(actions)), actions, strict=True):
        key, spent = jax.random.split(key)
        (seen, state), steps, frames = reset(spent, params), 0, []
        for action in own:
            key, spent = jax.random.split(key)
            for_step, for_reset = jax.random.split(spent)
            following, state, reward, terminated, _ = step(for_step, state, action, params)
            steps += 1
            frames.append(frame(seen, following, reward, terminated, steps == LIMIT))
            seen = following
            if terminated or steps == LIMIT:
                (seen, state), steps = reset(for_reset, params), 0
        rows.append(stack(frames))
    return stack(rows)


def test_a_worker_stores_the_frames_of_a_plain_loop(client):
    frames = from_worker(client, cartpole, 4, 60, num_envs=4, info_keys=["discount"])
    assert_same(frames, plain_loop(*cartpole(), frames["action"]), atol=1e-5)
    assert_both_ends(frames)
    np.testing.assert_array_equal(frames["next/info/discount"], ~frames["next/terminated"][..., 0])


class Wrapper:
    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)


class Doubles(Wrapper):
    def __init__(self, env, also_the_final):
        super().__init__(env)
        self.factor = 2 if also_the_final else 1

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return 2 * observation, state

    def step(self, *arguments):
        observation, *rest, info = self._env.step(*arguments)
        final = self.factor * info["final_observation"]
        return 2 * observation, *rest, {**info, "final_observation": final}


class EndsEarly(Wrapper):
    def step(self, *arguments):
        *rest, _, info = self._env.step(*arguments)
        return *rest, True, info


def test_wrappers_change_the_final_observations_too():
    env, params = cartpole()
    wrapped = Doubles(LogWrapper(FlattenObservationWrapper(env)), also_the_final=True)
    frames = from_adapter(adapt((wrapped, params), 2), 2 * LIMIT, jnp.asarray)
    expected = plain_loop(env, params, frames["action"])
    for name in "observation", "next/observation":
        expected[name] *= 2
    assert_same(frames, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: Doubles(env, also_the_final=False), "Doubles changes the observation"),
        (EndsEarly, "ends an episode that gymnax has not reset"),
        (LegacyStepAPIWrapper, "without LegacyStepAPIWrapper"),
    ],
)
def test_a_wrapper_that_would_give_wrong_frames_is_refused(wrap, message):
    with pytest.raises(forebay.InvalidArgument, match=message):
        from_adapter(adapt(wrap(Pendulum())), 1, jnp.asarray)


def test_set_params_returns_new_parameters_and_nothing_is_compiled_again():
    traces = []

    class Curriculum(Pendulum):
        def step_env(self, *arguments):
            traces.append(1)
            return super().step_env(*arguments)

        def set_params(self, params):
            return self.default_params.replace(max_steps_in_episode=int(params["length"]))

    adapter = adapt(Curriculum())
    for length in 2, 3:
        adapter.set_params({"length": length})
        truncated = from_adapter(adapter, 6, jnp.asarray)["next/truncated"]
        assert np.flatnonzero(truncated).tolist() == list(range(length - 1, 6, length))
    assert len(traces) == 1
    assert not hasattr(adapt(Pendulum()), "set_params")


def test_a_key_for_the_final_observation_is_refused():
    with pytest.raises(forebay.InvalidArgument, match="leave it out"):
        adapt(Pendulum(), final_observation="last")


def test_a_second_reset_begins_other_episodes_unless_it_is_seeded():
    adapter = adapt(Pendulum(), 2)
    first, second, again = (adapter.reset(seed=seed)[0] for seed in (None, None, SEED))
    assert len({float(row[0]) for row in [*first, *second]}) == 4
    np.testing.assert_array_equal(again, first)
