"""Checks the observations of each env within a vector env, before that casts or broadcasts them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from forebay._process.buffers import fitted
from forebay._process.layouts import leaves
from forebay._process.spaces import buffers_for
from forebay.errors import InvalidArgument

_WHAT = "the env's observation"


def check_observations(env: Any) -> None:
    """Replaces `step` and `reset` on the env itself, as final_steps.py does."""
    try:
        check = _Check(env.observation_space)
    except InvalidArgument:
        # A vector wrapper may drop the part that no column could hold.
        return
    env.step = functools.partial(check.step, env.step)
    env.reset = functools.partial(check.reset, env.reset)


class _Check:
    def __init__(self, space: Any) -> None:
        buffers = buffers_for(space, "observation", 1)
        self._layout = buffers.layout
        self._types = {name: (a.dtype, a.shape[1:]) for name, a in buffers.arrays.items()}
        self._only_type = self._types.get("observation")

    def step(self, step: Callable[[Any], Any], action: Any) -> Any:
        result = step(action)
        value = result[0]
        if type(value) is not np.ndarray or (value.dtype, value.shape) != self._only_type:
            self._check(value)
        return result

    def reset(self, reset: Callable[..., Any], *arguments: Any, **kwargs: Any) -> Any:
        result = reset(*arguments, **kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            self._check(result[0])
        return result

    def _check(self, observation: Any) -> None:
        for name, value in leaves(self._layout, observation, _WHAT):
            dtype, shape = self._types[name]
            if not (type(value) is int and dtype == np.int64 and shape == ()):
                fitted(value, name, dtype, shape, _WHAT, casts_exact_values=True)
