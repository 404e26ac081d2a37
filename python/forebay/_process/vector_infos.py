"""Between one env's `info` and a vector env's, in which "_KEY" marks the envs that have "KEY"."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._process.infos import MASK
from forebay.errors import InvalidArgument

_NUMBERS = (float, int, np.number, np.bool_, np.ndarray)
_BOOL = np.dtype(np.bool_)
_DTYPES = {
    kind: np.dtype(kind)
    for kind in (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_)
}


def merge(envs: int, merged: dict[Any, Any], info: Any, row: int) -> dict[Any, Any]:
    """Stands in for Gymnasium's `_add_info`, and gives the same layout.

    Gymnasium's casts every value to the type of the first env's, so that 0.5 becomes 0 and None
    raises. This widens the array instead, to objects if need be.
    """
    if type(info) is not dict and not isinstance(info, Mapping):
        return merged
    for key, value in info.items():
        column, marks = merged.get(key), merged.get(f"_{key}")
        # The usual case, at every step and for every key: the value is of its array's own type.
        if type(column) is np.ndarray and type(marks) is np.ndarray and marks.dtype is _BOOL:
            if type(value) is np.ndarray:
                fits = value.dtype is column.dtype and value.shape == column.shape[1:]
            else:
                fits = _DTYPES.get(type(value)) is column.dtype and column.ndim == 1
            if fits and (type(value) is not int or -(2**63) <= value < 2**63):
                column[row], marks[row] = value, True
                continue
        if _is_mark(key, info):
            continue
        if key == "final_obs":
            column = np.full(envs, None) if column is None else column
            column[row] = value
        elif isinstance(value, dict) and (column is None or isinstance(column, dict)):
            column = merge(envs, column or {}, value, row)
        else:
            column = _with_room(envs, column, value)
            column[row] = value
        if type(marks) is not np.ndarray or marks.dtype is not _BOOL or marks.ndim != 1:
            marks = np.zeros(envs, _BOOL)
        marks[row] = True
        merged[key], merged[f"_{key}"] = column, marks
    return merged


def _is_mark(key: Any, info: Mapping[Any, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info


def _with_room(envs: int, column: Any, value: Any) -> Array:
    """`column`, or a new array of its values, into whose rows `value` goes unchanged."""
    array = np.asarray(value) if isinstance(value, _NUMBERS) else None
    if array is not None and array.dtype.kind in "biuf":
        if column is None:
            return np.zeros((envs, *array.shape), array.dtype)
        if type(column) is np.ndarray and column.shape[1:] == array.shape:
            if column.dtype == array.dtype:
                return column
            return column.astype(np.result_type(column.dtype, array.dtype), copy=False)
    if type(column) is np.ndarray and column.dtype == object and column.ndim == 1:
        return column
    objects = np.full(envs, None)
    for row in range(envs) if column is not None else ():
        objects[row] = _row_of(column, row, envs)
    return objects


def pick(info: Any, row: int, envs: int, keys: Iterable[str] | None = None) -> dict[Any, Any]:
    """One env's part of `info`, which may also be a list of dicts: at least its `keys`, or all."""
    if not isinstance(info, Mapping):
        own = info[row] if isinstance(info, list | tuple) and len(info) == envs else None
        return dict(own) if isinstance(own, Mapping) else {}
    picked = {}
    for key in info if keys is None else keys:
        if key not in info or _is_mark(key, info):
            continue
        marks = info.get(f"_{key}")
        has_key = None if marks is None else _row_of(marks, row, envs)
        if not isinstance(has_key, bool | np.bool_) or has_key:
            picked[key] = _row_of(info[key], row, envs)
    return picked


def keys_of_ended_step(keys: Iterable[Any], own_keys: set[Any] | None) -> set[Any]:
    """Of the `keys` beside a same-step env's "final_info", those that are not the reset's.

    `own_keys` are those that the info had beneath the vector wrappers, if there are any.
    """
    return {key for key in keys if key == "episode" or not (own_keys is None or key in own_keys)}


def keys_of_reset(keys: Iterable[Any], has_final_info: bool, own_keys: set[Any] | None) -> set[Any]:
    """Of a same-step env's `keys` at an episode's end, those that describe the next episode."""
    keys = set(keys)
    # A mask is for the next action, whichever episode that is in.
    return (keys - keys_of_ended_step(keys, own_keys) if has_final_info else set()) | keys & {MASK}


def _row_of(value: Any, row: int, envs: int) -> Any:
    """A value that has no row for each env belongs to all of them."""
    if type(value) is not np.ndarray:
        if isinstance(value, Mapping):
            return pick(value, row, envs)
        if isinstance(value, list):
            return value[row] if len(value) == envs else value
        if isinstance(value, tuple):
            # Gymnasium batches a Tuple space part by part.
            if all(
                getattr(part, "shape", ())[:1] == (envs,) or isinstance(part, Mapping | tuple)
                for part in value
            ):
                return tuple(_row_of(part, row, envs) for part in value)
            return value[row] if len(value) == envs else value
        with contextlib.suppress(InvalidArgument):
            value = to_numpy(value, "info")
    return value[row] if type(value) is np.ndarray and value.shape[:1] == (envs,) else value
