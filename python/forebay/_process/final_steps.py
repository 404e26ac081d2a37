"""Guards an episode's last step from the reset that follows it in the same-step mode.

Gymnasium's vector envs do not copy it, so an env that reuses a buffer would write over it.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any


def copy_final_steps(env: Any) -> Any:
    """On the env itself, since a wrapper would take the attributes that `set_attr` sets."""
    # Not a closure, which a deep copy of the env would share, and so step the original.
    env.step = functools.partial(_copying_step, env.step)
    return env


def _copying_step(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    return copy.deepcopy(result) if result[2] or result[3] else result


def copy_final_steps_in_async_vector_envs() -> None:
    """Their envs are out of reach once made, so this replaces the body of their processes."""
    try:
        from gymnasium.vector import async_vector_env
    except ImportError:
        return
    if hasattr(async_vector_env, "_async_worker"):
        async_vector_env._async_worker = _Body()  # type: ignore[assignment]


class _Body:
    def __init__(self) -> None:
        from gymnasium.vector import async_vector_env

        # Under this name, so that its signature can still be inspected.
        self.__wrapped__: Callable[..., None] = async_vector_env._async_worker

    def __call__(self, index: int, make: Callable[[], Any], *rest: Any) -> None:
        from gymnasium.vector import AutoresetMode

        is_same_step = any(argument is AutoresetMode.SAME_STEP for argument in rest)
        self.__wrapped__(index, (lambda: copy_final_steps(make())) if is_same_step else make, *rest)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process finds Gymnasium's own body where this process has replaced it."""
        return _Body, ()
