"""The workers' envs, which must be what the model was made for."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any

import gymnasium
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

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
    needs_monitor = isinstance(env, gymnasium.Env) and not is_wrapped(env, Monitor)
    return Monitor(env) if needs_monitor else env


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
