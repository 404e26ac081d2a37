"""Keeps an episode's final observation from the reset that follows it.

These replace `step` on the env itself, since a wrapper would take the attributes that `set_attr`
sets. They are not closures, which a deep copy of the env would share, and so step the original.
"""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

from forebay._process.env_kinds import comes_from
from forebay.errors import InvalidArgument


def guard_final_steps(env: Any, is_same_step: bool) -> Any:
    """For one of a vector env's envs.

    In the same-step mode, vector envs do not copy the last step, so an env that reuses a buffer
    would write over it.
    """
    reveal_final_observations(env)
    if is_same_step:
        env.step = functools.partial(_copying_step, env.step)
    return env


def _copying_step(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    if not (result[2] or result[3]):
        return result
    *outcome, info = result
    if isinstance(info, dict):
        info = dict(info)
        for key, value in info.items():
            # Such as a simulator's handle, which no column can hold anyway.
            with contextlib.suppress(Exception):
                info[key] = copy.deepcopy(value)
    return *copy.deepcopy(outcome), info


def reveal_final_observations(env: Any) -> bool:
    """gymnax's single env resets itself in its last step. This hides that, beneath any wrappers.

    Returns whether the env is one of those.
    """
    base = getattr(env, "unwrapped", env)
    if not comes_from(base, "gymnax"):
        return False
    base.step = functools.partial(_revealing_step, base.step)
    return True


def _revealing_step(step: Callable[[Any], Any], action: Any) -> Any:
    _, reward, terminated, truncated, info = step(action)
    if "final_observation" not in info:
        raise InvalidArgument(
            "this version of gymnax gives no final observations; upgrade it, or pass "
            "final_observation=None with a function that makes one env"
        )
    # On a step that ends no episode, it is the observation.
    return info["final_observation"], reward, terminated, truncated, info
