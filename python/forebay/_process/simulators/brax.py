"""Brax's envs, and MuJoCo Playground's, which have the same API and use Brax's wrappers."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import Env
from brax.envs.wrappers.training import EpisodeWrapper, VmapWrapper
from gymnasium import spaces

from forebay._process.env_kinds import comes_from
from forebay._process.env_options import EnvOptions
from forebay._process.simulators.base import (
    FINAL,
    Info,
    Step,
    foreign_wrapper,
    layers_within,
    package_of,
    refuse_final_key,
    wanted_info,
)
from forebay._process.simulators.functional import Functional, strongly_typed
from forebay.errors import InvalidArgument

_LIBRARIES = ("brax", "mujoco_playground")


class Brax(Functional):
    """An env with a wrapper that resets it restarts as that wrapper says, and any other afresh."""

    def __init__(self, env: Any, num_envs: int, seed: int, options: EnvOptions) -> None:
        refuse_final_key(options, "Brax")
        layers = layers_within(env)
        _check_wrappers(layers)
        for layer in layers:
            if isinstance(layer, VmapWrapper) and layer.batch_size:
                # The wrapper then takes a key for each env, as the other batching wrappers do.
                num_envs, layer.batch_size = layer.batch_size, None
        super().__init__(layers, num_envs, seed, options)

        resetter = env if _resets_envs(env) else None
        inner = env.env if resetter else env
        self._has_time_limit = any(isinstance(layer, EpisodeWrapper) for layer in layers)
        # Playground leaves it to the trainer to apply the limit in an env's config.
        config = getattr(layers[-1], "_config", {}) if _is_a(layers[-1], "MjxEnv") else {}
        if not self._has_time_limit and "episode_length" in config:
            inner = EpisodeWrapper(inner, config["episode_length"], config.get("action_repeat", 1))
            self._has_time_limit = True
        self._env, self._tap = inner, None
        if resetter:
            resetter.env = self._tap = _Tap(inner)
            self._env = resetter
        # Brax's PPO reads info["time_out"] as a time limit. The libraries' own envs that have the
        # key set it when a pole falls, which is no time limit.
        self._reads_time_out = package_of(type(layers[-1]).step) not in _LIBRARIES
        is_batched = any(_is_a(layer, "VmapWrapper") for layer in layers)
        self._over_envs: Callable[[Any], Any] = (lambda call: call) if is_batched else jax.vmap

        keys = jax.random.split(jax.random.PRNGKey(0), num_envs)
        _, _, (observations, _) = self._compiled_reset.eval_shape(keys, None)
        self.single_observation_space = _space_of(observations)
        # The envs scale this range to their actuators' own.
        self.single_action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)

    def _reset_all(self, keys: Any, params: Any) -> tuple[Any, tuple[Any, Info]]:
        states = self._over_envs(self._env.reset)(keys)
        return states, (states.obs, self._info_of(states))

    def _step_all(self, keys: Any, states: Any, actions: Any, params: Any) -> tuple[Any, Step]:
        states, last = self._over_envs(self._step_and_tap)(states, actions)
        ended = last.done != 0
        truncated = jnp.zeros_like(ended)
        if self._has_time_limit:
            truncated |= last.info["truncation"] != 0
        if self._reads_time_out and "time_out" in last.info:
            truncated |= ended & (last.info["time_out"] != 0)
        if not self._tap:
            states = strongly_typed(states)
            states = jax.lax.cond(
                ended.any(), lambda: self._restart(keys, states, ended), lambda: states
            )
        info = {**self._info_of(states), FINAL: last.obs}
        if self._options.info_keys:
            info["final_info"] = self._info_of(last)
        return states, (states.obs, last.reward, ended & ~truncated, truncated, info)

    def _step_and_tap(self, state: Any, action: Any) -> tuple[Any, Any]:
        """Returns the state to go on from, and the state before any reset."""
        state = self._env.step(state, action)
        return state, self._tap.take() if self._tap else state

    def _restart(self, keys: Any, states: Any, ended: Any) -> Any:
        def choose(fresh: Any, old: Any) -> Any:
            # MuJoCo Warp has working arrays that all envs share.
            if old.shape[:1] != ended.shape:
                return old
            rows = ended.reshape(-1, *[1] * (old.ndim - 1))
            return jnp.where(rows, fresh.astype(old.dtype), old)

        return jax.tree.map(choose, self._over_envs(self._env.reset)(keys), states)

    def _info_of(self, states: Any) -> Info:
        return wanted_info({**states.metrics, **states.info}, self._options)


class _Tap:
    """Goes under a wrapper that resets envs, and keeps the state that the wrapper overwrites."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._state: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def step(self, state: Any, action: Any) -> Any:
        state = self.env.step(state, action)
        # A copy of the containers, since the wrapper changes `info` in place.
        self._state = jax.tree.map(lambda leaf: leaf, state)
        return state

    def take(self) -> Any:
        """The state is JAX's tracers, which must not outlive their trace."""
        state, self._state = self._state, None
        return state


def _check_wrappers(layers: list[Any]) -> None:
    for layer in layers:
        if comes_from(layer, "gymnax"):
            raise foreign_wrapper(layers[0], "hides gymnax's spaces and final observations")
        if not isinstance(layer, Env) and not _is_a(layer, "MjxEnv"):
            raise foreign_wrapper(layer, "has an API without final observations")
        is_users = package_of(type(layer).step) not in _LIBRARIES
        if is_users and layer is not layers[-1] and _names_resets(layer):
            raise foreign_wrapper(layer, "may reset envs before the worker sees how they ended")
    for outer, layer in itertools.pairwise(layers):
        if _resets_envs(layer):
            raise InvalidArgument(
                f"{type(outer).__name__} wraps {type(layer).__name__}, so it never sees an "
                "episode's final observation. Put it inside, or make the env with auto_reset=False"
            )
    if sum(isinstance(layer, EpisodeWrapper) for layer in layers) > 1:
        raise InvalidArgument(
            "the env has two EpisodeWrappers, and the outer one takes the inner one's time limit "
            "for a termination; keep one"
        )


def _is_a(layer: Any, suffix: str) -> bool:
    """By name, so that Brax's envs need no Playground."""
    return any(
        base.__name__.endswith(suffix) and package_of(base) in _LIBRARIES
        for base in type(layer).__mro__
    )


def _resets_envs(layer: Any) -> bool:
    return _is_a(layer, "AutoResetWrapper")


def _names_resets(layer: Any) -> bool:
    return any("autoreset" in base.__name__.lower() for base in type(layer).__mro__)


def _space_of(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in batch.items()})
    dtype = np.dtype(batch.dtype)
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, batch.shape[1:], batch.dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, batch.shape[1:], batch.dtype)
