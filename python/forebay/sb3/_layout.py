"""Between SB3's arrays and a table's columns."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from forebay._arrays import Array
from forebay.errors import InvalidArgument

Columns: TypeAlias = dict[str, Array]


class Layout:
    """A table holds actions as the env takes them, like a collector's or a data set's.

    SB3 has them within [-1, 1].
    """

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self._is_dict = isinstance(observation_space, spaces.Dict)
        parts = observation_space.spaces if self._is_dict else {None: observation_space}
        # Each part's key in a Dict, column, space, and shape in SB3's samples.
        self._parts = [
            (key, "observation" if key is None else f"observation/{key}", part, get_obs_shape(part))
            for key, part in parts.items()
        ]
        self._actions = action_space
        self._action_dim = get_action_dim(action_space)
        self._bounds = None
        if isinstance(action_space, spaces.Box):
            low, high = action_space.low, action_space.high
            if (low != -1).any() or (high != 1).any():
                self._bounds = (high + low) / 2, (high - low) / 2

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one frame, in each column that samples are made from."""
        observations = {name: space.shape for _, name, space, _ in self._parts}
        return {
            **observations,
            **{f"next/{name}": shape for name, shape in observations.items()},
            "action": self._actions.shape,
            **dict.fromkeys(["next/reward", "next/terminated", "next/truncated"], (1,)),
        }

    def empty_step(self, envs: int) -> Columns:
        """With the dtypes that a collector gives its columns."""
        kinds = {name: space for _, name, space, _ in self._parts}
        kinds |= {f"next/{name}": space for name, space in kinds.items()} | {
            "action": self._actions
        }
        columns = {
            name: np.zeros((envs, *space.shape), _dtype_of(space)) for name, space in kinds.items()
        }
        columns["next/reward"] = np.zeros((envs, 1), np.float32)
        for name in "next/terminated", "next/truncated", "next/done":
            columns[name] = np.zeros((envs, 1), np.bool_)
        return columns

    def fill(self, step: Columns, before: Any, after: Any, action: Array) -> None:
        for key, name, _, _ in self._parts:
            _put(step, name, before if key is None else before[key])
            _put(step, f"next/{name}", after if key is None else after[key])
        target = step["action"]
        target[...] = np.asarray(action).reshape(target.shape)
        if self._bounds is not None:
            target *= self._bounds[1]
            target += self._bounds[0]

    def observations(self, columns: Mapping[str, Array], prefix: str = "") -> Any:
        """As SB3's samples have them."""
        parts = {
            key: columns[prefix + name].astype(space.dtype, copy=False).reshape(-1, *shape)
            for key, name, space, shape in self._parts
        }
        return parts if self._is_dict else parts[None]

    def scaled(self, actions: Array) -> Array:
        """As SB3's samples have them."""
        dtype = np.float32 if self._actions.dtype == np.float64 else self._actions.dtype
        if self._bounds is not None:
            actions = (actions - self._bounds[0]) / self._bounds[1]
        return actions.astype(dtype, copy=False).reshape(-1, self._action_dim)


def _dtype_of(space: Any) -> Any:
    return np.int64 if isinstance(space, spaces.Discrete) else space.dtype


def _put(step: Columns, name: str, values: Any) -> None:
    target, given = step[name], np.asarray(values)
    if given.shape != target.shape and given.squeeze().shape != target.squeeze().shape:
        raise InvalidArgument(
            f"{name} has the shape {given.shape}, but the model's envs and space give "
            f"{target.shape}. A VecTransposeImage must be within any VecNormalize"
        )
    target[...] = given.reshape(target.shape)


def part_of(value: Any, rows: slice | int) -> Any:
    """Of an array, or of each in a dict."""
    return {key: part[rows] for key, part in value.items()} if type(value) is dict else value[rows]
