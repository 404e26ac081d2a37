"""Brax's and MuJoCo Playground's envs give what a loop over the bare env does."""

from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from brax.envs.wrappers import gym as gym_wrappers
from brax.envs.wrappers import training
from ml_collections import ConfigDict
from mujoco_playground import MjxEnv, State, wrapper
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

LIMIT = 6


@pytest.fixture(autouse=True)
def quick_compiling(monkeypatch):
    """In the workers and here. The physics takes far longer to optimise than to run."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def plain_loop(
    bare, actions, first_key=lambda key: key, restarts_alike=False, repeat=1, limit=LIMIT
):
    """One env at a time. With `restarts_alike`, each episode begins as the env's first did."""
    step, reset = jax.jit(bare.step), jax.jit(bare.reset)
    rows = []
    for key, own in zip(
        jax.random.split(jax.random.PRNGKey(SEED), len(actions)), actions, strict=True
    ):
        key, spent = jax.random.split(key)
        # As NumPy arrays, the states of a reset and of a step have one type and compile once.
        state = first = jax.device_get(reset(first_key(spent)))
        steps, frames = 0, []
        for action in own:
            key, spent = jax.random.split(key)
            seen, reward = state.obs, 0
            for _ in range(repeat):
                state = jax.device_get(step(state, action))
                reward, steps = reward + state.reward, steps + 1
            is_late = steps >= limit and not state.done
            frames.append(frame(seen, state.obs, reward, bool(state.done), is_late))
            if state.done or is_late:
                state, steps = first if restarts_alike else jax.device_get(reset(spent)), 0
        rows.append(stack(frames))
    return stack(rows)


def inverted_pendulum(make=envs.get_environment, **options):
    # Brax's check of a model reads a field that MuJoCo 4.2 no longer has.
    mock.patch("brax.io.mjcf.validate_model").start()
    return make("inverted_pendulum", backend="spring", **options)


@pytest.mark.filterwarnings("ignore:Brax System")
def test_a_worker_stores_the_frames_of_brax(client):
    def env():
        return inverted_pendulum(envs.create, episode_length=20, batch_size=4)

    frames = from_worker(client, env, 4, 60)
    expected = plain_loop(inverted_pendulum(), frames["action"], restarts_alike=True, limit=20)
    assert_same(frames, expected, atol=1e-3)
    assert_both_ends(frames)


class Walks:
    """Ends once it has strayed beyond 1."""

    action_size, observation_size, backend, dt = 1, 2, None, 1
    xml_path = mj_model = mjx_model = None
    speed = 0.7

    def reset(self, rng):
        place, zero = jax.random.uniform(rng, (1,), minval=-0.5, maxval=0.5), jnp.zeros(())
        return self.State(place, self.observe(place), zero, zero, {"distance": zero}, {})

    def step(self, state, action):
        place = getattr(state, self.field) + self.speed * action
        distance = jnp.abs(place[0])
        return state.replace(
            **{self.field: place},
            obs=self.observe(place),
            reward=place[0],
            done=jnp.float32(distance > 1),
            metrics={"distance": distance},
        )

    def observe(self, place):
        return {"state": place, "privileged_state": jnp.concatenate([place, -place])}


class BraxWalk(Walks, envs.Env):
    State, field = envs.State, "pipeline_state"


class PlaygroundWalk(Walks, MjxEnv):
    State, field = State, "data"

    def __init__(self, repeat=1):
        config = {"ctrl_dt": 1, "sim_dt": 1, "episode_length": LIMIT, "action_repeat": repeat}
        super().__init__(ConfigDict(config))


def limited(env=None):
    return training.EpisodeWrapper(env or BraxWalk(), LIMIT, 1)


def playgrounds_key(key):
    return jax.random.split(key)[..., 1]


ALIKE = {"restarts_alike": True}


@pytest.mark.parametrize(
    ("make", "loop"),
    [
        (limited, {}),
        (lambda: training.VmapWrapper(limited(), 4), {}),
        (lambda: training.AutoResetWrapper(limited()), ALIKE),
        (lambda: training.wrap(BraxWalk(), LIMIT, 2), {**ALIKE, "repeat": 2}),
        (lambda: PlaygroundWalk(repeat=2), {"repeat": 2}),
        (
            lambda: wrapper.wrap_for_brax_training(PlaygroundWalk(), LIMIT),
            {**ALIKE, "first_key": playgrounds_key},
        ),
    ],
)
def test_each_way_of_wrapping_gives_the_frames_of_a_plain_loop(make, loop):
    frames = from_adapter(adapt(make(), 4), 30, jnp.asarray)
    assert_same(frames, plain_loop(BraxWalk(), frames["action"], **loop), atol=1e-5)
    assert_both_ends(frames)


def test_playgrounds_full_reset_keeps_the_time_limit_that_its_info_loses():
    env = wrapper.wrap_for_brax_training(PlaygroundWalk(), LIMIT, full_reset=True)
    frames = from_adapter(adapt(env, 4), 30, jnp.asarray)
    following = frames["next/observation/state"]
    np.testing.assert_allclose(
        following, frames["observation/state"] + 0.7 * frames["action"], atol=1e-6
    )
    np.testing.assert_array_equal(frames["next/terminated"], abs(following) > 1)
    assert_both_ends(frames)


def test_each_env_keeps_its_randomised_model():
    class Scaled(BraxWalk):
        sys = 0
        speed = property(lambda self: self.sys)

    speeds = jnp.array([0.1, 0.2])
    env = training.wrap(Scaled(), LIMIT, randomization_fn=lambda sys: (speeds, 0))
    frames = from_adapter(adapt(env, 2), 2 * LIMIT, jnp.asarray)
    moves = frames["next/observation/state"] - frames["observation/state"]
    np.testing.assert_allclose(moves, speeds[:, None, None] * frames["action"], atol=1e-6)


def test_metrics_are_info_and_an_episodes_last_are_not_the_resets():
    adapter = adapt(BraxWalk(), 2, info_keys=["distance"])
    adapter.reset()
    *_, terminated, _, info = adapter.step(jnp.array([[0.0], [5.0]]))
    assert terminated.tolist() == [False, True]
    distances = abs(info["final_obs"]["state"][:, 0]).tolist()
    assert info["final_info"]["distance"].tolist() == distances
    assert info["distance"].tolist() == [distances[0], 0]


def test_an_envs_own_time_out_is_a_truncation():
    class TimesOut(BraxWalk):
        def reset(self, rng):
            return super().reset(rng).replace(info={"time_out": jnp.zeros(())})

        def step(self, state, action):
            return super().step(state, action).replace(info={"time_out": jnp.maximum(action[0], 0)})

    adapter = adapt(TimesOut(), 3)
    adapter.reset()
    _, _, terminated, truncated, _ = adapter.step(jnp.array([[-5.0], [5.0], [0.1]]))
    assert (terminated.tolist(), truncated.tolist()) == ([1, 0, 0], [0, 1, 0])


class OwnLimit(envs.Wrapper):
    """Truncates at the action 0.5, and says nothing in other steps."""

    def reset(self, rng):
        state = self.env.reset(rng)
        state.info["truncation"] = jnp.zeros(())
        return state

    def step(self, state, action):
        state, is_late = self.env.step(state, action), jnp.float32(action[0] == 0.5)
        state.info["truncation"] = jnp.maximum(state.info["truncation"], is_late)
        return state.replace(done=jnp.maximum(state.done, is_late))


@pytest.mark.parametrize(
    "make",
    [
        lambda: OwnLimit(BraxWalk()),
        lambda: OwnLimit(limited()),
        lambda: training.wrap(OwnLimit(BraxWalk()), LIMIT),
    ],
)
def test_the_truncation_of_a_users_wrapper_is_one(make):
    adapter = adapt(make(), 3)
    adapter.reset()
    _, _, terminated, truncated, _ = adapter.step(jnp.array([[5.0], [0.5], [0.0]]))
    assert (terminated.tolist(), truncated.tolist()) == ([1, 0, 0], [0, 1, 0])
    _, _, terminated, truncated, _ = adapter.step(jnp.array([[0.0], [5.0], [0.0]]))
    assert (terminated.tolist(), truncated.tolist()) == ([0, 1, 0], [0, 0, 0])


class Measured(PlaygroundWalk):
    def reset(self, rng):
        state = super().reset(rng)
        return state.replace(metrics={"distance": jnp.abs(state.data[0])})


@pytest.mark.parametrize(
    "make",
    [
        lambda: training.wrap(BraxWalk(), LIMIT),
        lambda: wrapper.wrap_for_brax_training(Measured(), LIMIT),
        lambda: wrapper.wrap_for_brax_training(Measured(), LIMIT, full_reset=True),
    ],
)
def test_under_a_wrapper_that_resets_an_episodes_first_info_is_a_resets(make):
    env = make()
    adapter = adapt(env, 2, info_keys=["distance", "steps"])
    adapter.reset()
    observations, *_, info = adapter.step(jnp.array([[0.1], [5.0]]))
    distances = abs(observations["state"][:, 0]) * np.array(
        [1, isinstance(env.unwrapped, Measured)]
    )
    np.testing.assert_allclose(info["distance"], distances)
    assert (info["steps"].tolist(), info["final_info"]["steps"].tolist()) == ([1, 0], [1, 1])


def test_set_params_reaches_the_compiled_step():
    class Curriculum(BraxWalk):
        def set_params(self, params):
            self.speed = params["speed"]

    adapter = adapt(limited(Curriculum()))
    for speed in 0.1, 0.2:
        adapter.set_params({"speed": speed})
        frames = from_adapter(adapter, 1, jnp.asarray)
        moves = frames["next/observation/state"] - frames["observation/state"]
        np.testing.assert_allclose(moves, speed * frames["action"], atol=1e-6)


class OwnAutoReset(envs.Wrapper):
    def step(self, state, action):
        raise NotImplementedError


class WithActuators(BraxWalk):
    sys = SimpleNamespace(actuator=SimpleNamespace(ctrl_range=np.float32([[-1, 1]])))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: training.EvalWrapper(training.wrap(BraxWalk())), "Put it inside"),
        (lambda: training.wrap(limited()), "two EpisodeWrappers"),
        (lambda: OwnAutoReset(limited()), "wrapped in OwnAutoReset"),
        (lambda: gym_wrappers.GymWrapper(WithActuators()), "wrapped in GymWrapper"),
    ],
)
def test_a_wrapper_that_would_give_wrong_frames_is_refused(make, message):
    with pytest.raises(forebay.InvalidArgument, match=message):
        adapt(make())
