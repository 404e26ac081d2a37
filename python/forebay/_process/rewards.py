"""Rewards of several numbers, as MO-Gymnasium's envs give them."""

import math
from collections.abc import Sequence
from typing import Any

from forebay._arrays import to_numpy, type_text
from forebay._process.buffers import Buffers, Rows
from forebay._process.env_kinds import layers_of
from forebay.errors import InvalidArgument

REWARD = "next/reward"
DECLARE_VECTOR = "an env whose reward is a vector must declare its shape as reward_space"


def declared_reward_size(env: Any) -> int | None:
    """From the outermost layer with `reward_space` or `reward_dim`, or a batch's first env."""
    layers = layers_of(env)
    for layer in layers:
        if (shape := getattr(getattr(layer, "reward_space", None), "shape", None)) is not None:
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
