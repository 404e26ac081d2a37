"""Tells what an env function returned, without importing the packages that it may be from."""

import reprlib
from typing import Any

from forebay.errors import InvalidArgument


def comes_from(env: object, package: str) -> bool:
    """Whether its class, or one that it derives from, is of that package."""
    return any(base.__module__.partition(".")[0] == package for base in type(env).__mro__)


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env."""
    is_wrapper = getattr(env, "unwrapped", env) is not env and hasattr(env, "env")
    return [env, *layers_of(env.env)] if is_wrapper else [env]


def is_batched(env: Any) -> bool:
    """Raises for what is neither one env nor a batch of them."""
    kind = type(env).__name__
    has_single_spaces = hasattr(env, "single_observation_space") and hasattr(env, "num_envs")
    prefix = "single_" if has_single_spaces else ""
    needed = ("reset", "step", f"{prefix}observation_space", f"{prefix}action_space")
    if missing := [name for name in needed if not hasattr(env, name)]:
        raise InvalidArgument(
            f"the env function returned {reprlib.repr(env)}, which is no Gymnasium env: "
            f"a {kind} has no {', '.join(missing)}"
        )
    if has_single_spaces:
        return True
    return hasattr(env, "num_envs") and not _is_single_gymnasium_env(env)


def _is_single_gymnasium_env(env: object) -> bool:
    return any(base.__module__ == "gymnasium.core" for base in type(env).__mro__)
