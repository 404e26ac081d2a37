"""The workers' envs, which must be what the model was made for."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any

import gymnasium
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecMonitor,
    is_vecenv_wrapped,
    unwrap_vec_normalize,
)

from forebay._process.env_kinds import layers_of
from forebay._sources import _find_env, is_native
from forebay.errors import InvalidArgument


def checked_env(env: Any, model: Any) -> Any:
    """For `spawn_workers`: makes the same envs, compares their spaces and adds a Monitor."""
    if isinstance(env, list | tuple):
        return [checked_env(one, model) for one in env]
    if is_native(env) or not (isinstance(env, str) or callable(env)):
        raise InvalidArgument(
            "each worker makes its own env, so env must be a Gymnasium id or a function that "
            f"makes one, not {reprlib.repr(env)}"
        )
    make: Callable[..., Any] = _find_env(env) if isinstance(env, str) else env
    observations, actions = model.observation_space, model.action_space

    # The worker reads from the signature whether to pass a seed.
    @functools.wraps(make, assigned=(), updated=())
    def make_checked(**arguments: Any) -> Any:
        return _prepared(make(**arguments), observations, actions)

    return make_checked


def _prepared(env: Any, observations: Any, actions: Any) -> Any:
    if isinstance(env, VecEnv) and unwrap_vec_normalize(env) is not None:
        raise InvalidArgument(
            "leave VecNormalize out of the workers' env; they use the one around the model's"
        )
    prefix = "single_" if hasattr(env, "single_action_space") else ""
    for name, wanted in ("observation_space", observations), ("action_space", actions):
        if not _agree(space := getattr(env, prefix + name, None), wanted):
            raise InvalidArgument(
                f"the workers' env has the {name} {space}, and the model {wanted}; give it the "
                "same wrappers as the model's env"
            )
    return _monitored(env)


def _monitored(env: Any) -> Any:
    """The model's logs are made from the "episode" in the infos."""
    if isinstance(env, gymnasium.Env):
        return env if is_wrapped(env, Monitor) else Monitor(env)
    if isinstance(env, VecEnv):
        has_one = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
        return env if has_one else VecMonitor(env)
    counter = gymnasium.wrappers.vector.RecordEpisodeStatistics
    if not isinstance(env, gymnasium.vector.VectorEnv):
        return env
    has_one = any(isinstance(it, counter) for it in layers_of(env))
    if not has_one and hasattr(env.unwrapped, "call"):
        # Both Monitor and the counter for one env have this.
        has_one = env.unwrapped.call("has_wrapper_attr", "episode_returns")[0]
    return env if has_one else counter(env)


def _agree(space: Any, wanted: Any) -> bool:
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(wanted, gymnasium.spaces.Dict):
        return space.keys() == wanted.keys() and all(_agree(space[k], wanted[k]) for k in space)
    if space == wanted or not is_image_space(space):
        return bool(space == wanted)
    # The model has its images with channels first, or as floats under VecNormalize.
    if not is_image_space(wanted):
        return bool(space.shape == wanted.shape)
    height, width, channels = space.shape
    return bool((channels, height, width) == wanted.shape)
