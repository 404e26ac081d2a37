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
# Where a state's info keeps the "truncation" from beneath an EpisodeWrapper.
_INNER_TRUNCATION = "forebay_truncation"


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
        limit = next((layer for layer in layers if isinstance(layer, EpisodeWrapper)), None)
        # Playground leaves it to the trainer to apply the limit in an env's config.
        config = getattr(layers[-1], "_config", {}) if _is_a(layers[-1], "MjxEnv") else {}
        if limit is None and "episode_length" in config:
            repeat = config.get("action_repeat", 1)
            inner = limit = EpisodeWrapper(inner, config["episode_length"], repeat)
        if limit is not None:
            limit.env = _KeepTruncation(limit.env)
        self._env, self._tap = inner, None
        if resetter:
            resetter.env = self._tap = _Tap(inner)
            self._env = resetter
        # Brax's PPO reads info["time_out"] as a time limit. The libraries' own envs that have the
        # key set it when a pole falls, which is no time limit.
        self._truncation_keys = ["truncation", _INNER_TRUNCATION]
        if package_of(type(layers[-1]).step) not in _LIBRARIES:
            self._truncation_keys.append("time_out")
        is_batched = any(_is_a(layer, "VmapWrapper") for layer in layers)
        self._over_envs: Callable[[Any], Any] = (lambda call: call) if is_batched else jax.vmap

        keys = jax.random.split(jax.random.PRNGKey(0), num_envs)
        _, _, (observations, _) = self._compiled_reset.eval_shape(keys, None)
        self.single_observation_space = _space_of(observations)
        # The envs scale this range to their actuators' own.
        self.single_action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)

    def _reset_all(self, keys: Any, params: Any) -> tuple[Any, tuple[Any, Info]]:
        states = self._over_envs(self._env.reset)(keys)
        if self._tap:
            self._tap.take()
        info = self._info_of(states)
        # A wrapper that restarts envs from their first states leaves their info as it is.
        return (states, info if self._tap else {}), (states.obs, info)

    def _step_all(self, keys: Any, carried: Any, actions: Any, params: Any) -> tuple[Any, Step]:
        states, first_info = carried
        states, last, fresh = self._over_envs(self._step_and_tap)(states, actions)
        ended = last.done != 0
        truncated = jnp.zeros_like(ended)
        for key in self._truncation_keys:
            if key in last.info:
                truncated |= ended & (last.info[key] != 0)
        if self._tap:
            firsts = first_info if fresh is None else self._info_of(fresh)
            info = _restarted_info(ended, firsts, self._info_of(states))
        else:
            states = strongly_typed(states)
            states = jax.lax.cond(
                ended.any(),
                lambda: _choose(ended, self._over_envs(self._env.reset)(keys), states),
                lambda: states,
            )
            info = self._info_of(states)
        info[FINAL] = last.obs
        if self._options.info_keys:
            info["final_info"] = self._info_of(last)
        return (states, first_info), (states.obs, last.reward, ended & ~truncated, truncated, info)

    def _step_and_tap(self, state: Any, action: Any) -> tuple[Any, Any, Any]:
        """The state to go on from, the state before any reset, and any that a wrapper made anew."""
        state = self._env.step(state, action)
        return state, *(self._tap.take() if self._tap else (state, None))

    def _info_of(self, states: Any) -> Info:
        info = {**states.metrics, **states.info}
        info.pop(_INNER_TRUNCATION, None)
        return wanted_info(info, self._options)


def _choose(ended: Any, fresh: Any, old: Any) -> Any:
    def choose(fresh: Any, old: Any) -> Any:
        # MuJoCo Warp has working arrays that all envs share.
        if old.shape[:1] != ended.shape:
            return old
        rows = ended.reshape(-1, *[1] * (old.ndim - 1))
        return jnp.where(rows, fresh.astype(old.dtype), old)

    return jax.tree.map(choose, fresh, old)


def _restarted_info(ended: Any, firsts: Info, info: Info) -> Info:
    """`info`, with a reset's values for the envs that have ended."""
    # Playground's wrapper has keys of its own, which are meant to outlast an episode.
    for key in [key for key in info if not key.startswith("AutoResetWrapper")]:
        if key in firsts:
            info[key] = _choose(ended, firsts[key], jax.tree.map(jnp.asarray, info[key]))
        else:
            info[f"_{key}"] = ~ended
    return info


class _Beneath:
    """Goes under one of the libraries' wrappers."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


class _KeepTruncation(_Beneath):
    """An EpisodeWrapper overwrites the "truncation" that the env within has set."""

    def reset(self, rng: Any) -> Any:
        state = self.env.reset(rng)
        state.info[_INNER_TRUNCATION] = jnp.zeros(rng.shape[:-1], bool)
        return state

    def step(self, state: Any, action: Any) -> Any:
        # The value that is there is the wrapper's, from the step before.
        state.info["truncation"] = jnp.zeros_like(state.info["truncation"])
        state = self.env.step(state, action)
        state.info[_INNER_TRUNCATION] = jnp.asarray(state.info["truncation"] != 0)
        return state


class _Tap(_Beneath):
    """Goes under a wrapper that resets envs, and keeps the states that the wrapper mixes."""

    _stepped: Any = None
    _fresh: Any = None

    def reset(self, rng: Any) -> Any:
        state = self.env.reset(rng)
        self._fresh = _with_new_containers(state)
        return state

    def step(self, state: Any, action: Any) -> Any:
        state = self.env.step(state, action)
        self._stepped = _with_new_containers(state)
        return state

    def take(self) -> tuple[Any, Any]:
        """Those of the latest step and reset: JAX's tracers, which must not outlive their trace."""
        states, self._stepped, self._fresh = (self._stepped, self._fresh), None, None
        return states


def _with_new_containers(state: Any) -> Any:
    """Wrappers change `info` in place."""
    return jax.tree.map(lambda leaf: leaf, state)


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
