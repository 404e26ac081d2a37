"""Between flat columns and the nesting of Gymnasium's spaces."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from forebay._arrays import Array, type_text
from forebay._checks import quote
from forebay.datasets._frames import Frames
from forebay.errors import InvalidArgument


def nested(columns: Mapping[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    # A name sorts before those under it.
    for name in sorted(columns):
        *branches, leaf = name.split("/")
        node = root
        for branch in branches:
            node = node.setdefault(branch, {})
            if not isinstance(node, dict):
                raise InvalidArgument(
                    f"Minari cannot hold both {quote(name)} and a column that its name begins with"
                )
        node[leaf] = columns[name]
    return root


def widest_space(node: Any, name: str, characters: Callable[[str], set[str]]) -> spaces.Space[Any]:
    """One that holds any value of these columns. The data cannot show an env's real bounds."""
    if isinstance(node, dict):
        parts = {key: widest_space(it, f"{name}/{key}", characters) for key, it in node.items()}
        positions = [str(i) for i in range(len(parts))]
        if parts.keys() == set(positions):
            return spaces.Tuple(parts[position] for position in positions)
        return spaces.Dict(parts)
    if node.dtype.kind == "S":
        return spaces.Text(node.itemsize, min_length=0, charset="".join(sorted(characters(name))))
    low: float
    high: float
    if node.dtype.kind in "iu":
        low, high = np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
    else:
        low, high = (0, 1) if node.dtype.kind == "b" else (-np.inf, np.inf)
    box: spaces.Space[Any] = spaces.Box(low, high, node.shape[1:], node.dtype)
    return box


def holds_floats(name: str, space: spaces.Space[Any] | None) -> dict[str, bool]:
    """By column."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {} if space is None else {name: np.dtype(space.dtype).kind == "f"}
    found: dict[str, bool] = {}
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        found |= holds_floats(f"{name}/{key}", part)
    return found


def arranged(
    columns: Frames, name: str, space: spaces.Space[Any], leaf: Callable[[Array], Array]
) -> Any:
    """The columns, nested as `space` is. It must describe all of them."""
    left = dict(columns)
    result = _take(left, name, space, leaf)
    if left:
        raise InvalidArgument(f"the {name} space has no place for {sorted(left)}")
    return result


def _take(left: Frames, name: str, space: spaces.Space[Any], leaf: Callable[[Array], Array]) -> Any:
    if isinstance(space, spaces.Dict):
        if slashed := [key for key in space if "/" in key]:
            raise InvalidArgument(f"Minari's HDF5 files cannot hold the key {quote(slashed[0])}")
        return {key: _take(left, f"{name}/{key}", part, leaf) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_take(left, f"{name}/{i}", part, leaf) for i, part in enumerate(space.spaces))
    if (values := left.pop(name, None)) is None:
        raise InvalidArgument(f"the space {space} needs a column {quote(name)}")
    if isinstance(space, spaces.Discrete) and _is_one_hot(values, int(space.n)):
        values = values.argmax(axis=1) + space.start
    if not _suits(values, space):
        raise InvalidArgument(
            f"column {quote(name)} is {type_text(values.dtype, values.shape[1:])}, which does not "
            f"suit the space {space}"
        )
    return leaf(values)


def _is_one_hot(values: Array, choices: int) -> bool:
    """As TorchRL's envs give a Discrete."""
    if choices == 1 or values.shape[1:] != (choices,) or values.dtype.kind == "S":
        return False
    return bool((values == np.eye(choices)[values.argmax(axis=1)]).all())


def _suits(values: Array, space: spaces.Space[Any]) -> bool:
    """As lenient as Minari's own collector, which stores what an env gives in any dtype."""
    if isinstance(space, spaces.Text) or values.dtype.kind == "S":
        return isinstance(space, spaces.Text) and values.dtype.kind == "S"
    if space.shape is None or math.prod(space.shape) != math.prod(values.shape[1:]):
        return False
    is_whole = values.dtype.kind != "f" or bool((values == np.round(values)).all())
    return is_whole or np.dtype(space.dtype).kind == "f"
