"""Checks of a step's reward and flags, and rewards of several numbers, as in MO-Gymnasium."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from forebay._arrays import Array, convert, to_numpy, type_text
from forebay._checks import quote
from forebay._process.buffers import Buffers, Rows
from forebay._process.env_kinds import layers_of
from forebay.errors import InvalidArgument

REWARD = "next/reward"
DECLARE_VECTOR = "an env whose reward is a vector must declare its shape as reward_space"
LARGEST_REWARD = float(np.finfo(np.float32).max)


def as_rewards(values: Any, name: str = REWARD) -> Array:
    """Raises for a number that would become infinite."""
    return convert(to_numpy(values, name), np.dtype(np.float32), name, widen_bools=True)


def as_flags(values: Any, name: str) -> Array:
    """A whole number is a flag, such as 1.0 or a sum of conditions. 0.01 and NaN are not."""
    array = to_numpy(values, name)
    if array.dtype.kind not in "biu":
        reals = array.astype(np.float64)
        if (wrong := (reals != np.rint(reals)) | np.isinf(reals)).any():
            raise InvalidArgument(
                f"the env's {quote(name)} must be true or false, not {reals[wrong][0]:g}"
            )
    flags: Array = array != 0
    return flags


def declared_reward_size(env: Any) -> int | None:
    """From the outermost layer with a reward space or `reward_dim`, or a batch's first env."""
    layers = layers_of(env)
    for layer in layers:
        # Beside a single_reward_space, reward_space has the env axis.
        for name in "single_reward_space", "reward_space":
            if (shape := getattr(getattr(layer, name, None), "shape", None)) is not None:
                return math.prod(shape)
        if (size := getattr(layer, "reward_dim", None)) is not None:
            return int(size)
    within = getattr(layers[-1], "envs", None)
    return declared_reward_size(within[0]) if isinstance(within, list) and within else None


def check_one_for_each_env(name: str, shape: Sequence[int], envs: int) -> None:
    """For a batched env's reward, terminated or truncated."""
    if math.prod(shape) != envs or (shape and envs not in shape):
        is_vector = name == REWARD and len(shape) > 1 and shape[0] == envs
        raise InvalidArgument(
            f'the vector env\'s "{name}" has the shape {type_text("", list(shape))}, but must be '
            f"one number for each of {envs} envs{f'; {DECLARE_VECTOR}' if is_vector else ''}"
        )


class LearnedRewards:
    """The column "next/reward". A wrapper may sum the declared vector, so a step must show it."""

    def __init__(self, envs: int, declared_size: int) -> None:
        self.buffers: Buffers | None = None
        self._envs = envs
        self._declared_size = declared_size

    @property
    def is_vector(self) -> bool:
        return self.buffers is not None and self.buffers.arrays[REWARD].shape[1] > 1

    def put(self, rows: Rows, reward: Any) -> None:
        array = to_numpy(reward, REWARD)
        env_axes = 0 if isinstance(rows, int) else 1
        if array.ndim == env_axes:
            array = array[..., None]
        if self.buffers is None:
            is_summed = array.shape[env_axes:] == (1,)
            size = 1 if is_summed else self._declared_size
            self.buffers = Buffers(self._envs, [(REWARD, "float32", (size,))])
        self.buffers.put_column(REWARD, rows, array, "the env's reward, under its reward_space")
