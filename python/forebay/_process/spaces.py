"""Gymnasium's spaces as columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay._arrays import DType
from forebay._checks import quote
from forebay._process.buffers import Buffers
from forebay._process.layouts import Layout
from forebay.errors import InvalidArgument


def buffers_for(space: Any, name: str, envs: int) -> Buffers:
    parts: dict[str, Any] = {}
    layout = _layout_of(space, name, parts)
    columns = [(column, _dtype_of(part), part.shape) for column, part in parts.items()]
    return Buffers(envs, columns, layout)


def dtypes_of(space: Any, name: str) -> dict[str, DType]:
    """By column, its space's own dtype. That of a Discrete may be narrower than its column's."""
    parts: dict[str, Any] = {}
    _layout_of(space, name, parts)
    return {column: np.dtype(part.dtype) for column, part in parts.items()}


def action_bounds(space: Any) -> list[tuple[list[float], list[float]]]:
    """The lowest and highest value of each element of each column."""
    from gymnasium import spaces

    parts: dict[str, Any] = {}
    _layout_of(space, "action", parts)
    bounds = []
    for part in parts.values():
        if isinstance(part, spaces.Box):
            ends: Any = part.low, part.high
        elif isinstance(part, spaces.MultiBinary):
            ends = np.zeros(part.shape), np.ones(part.shape)
        else:
            choices = part.n if isinstance(part, spaces.Discrete) else part.nvec
            ends = part.start, np.asarray(part.start, np.float64) + choices - 1
        low, high = (np.asarray(end, np.float64).ravel().tolist() for end in ends)
        bounds.append((low, high))
    return bounds


def _dtype_of(space: Any) -> str:
    from gymnasium import spaces

    return "int64" if isinstance(space, spaces.Discrete) else np.dtype(space.dtype).name


def _layout_of(space: Any, name: str, parts: dict[str, Any]) -> Layout:
    """Adds the space of each column to `parts`."""
    from gymnasium import spaces

    if isinstance(space, Mapping):
        return {key: _layout_of(part, f"{name}/{key}", parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_layout_of(part, f"{name}/{i}", parts) for i, part in enumerate(space.spaces))
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise InvalidArgument(
            f"the space of {quote(name)} is {space!r}; a column needs Gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, which Dict and Tuple may nest. Wrap the env to drop or "
            "encode that part"
        )
    if name in parts:
        raise InvalidArgument(f"two parts of the space would both be the column {quote(name)}")
    parts[name] = space
    return name
