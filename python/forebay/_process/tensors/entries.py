"""Finds values in a batched env's `info`, without reading them from their device.

The usual value is one array with a row for each env, beside which "_KEY" may mark the envs that
have it. A list or an array of objects, as Gymnasium's own vector envs give, is stacked into one.
"""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._checks import quote
from forebay._process.env_options import Fill
from forebay._process.tensors.kinds import Kind, as_array, kind_of
from forebay._process.tensors.stage import Fetched, Stage
from forebay.errors import InvalidArgument


class Entry(NamedTuple):
    value: Any
    # An env has the value if all of these mark it.
    marks: tuple[Any, ...]
    envs: int

    def child(self, key: Any) -> "Entry":
        """Its value is None if there is no such part."""
        value, marks = self.value, self.marks
        if self.is_by_env:
            return Entry([_part(own, key) for own in value], marks, self.envs)
        if isinstance(value, Mapping):
            mark: Any = value.get(f"_{key}", None)
            if getattr(mark, "shape", None) in ((self.envs,), (self.envs, 1)):
                marks = (*marks, mark)
        return Entry(_part(value, key), marks, self.envs)

    def final_observation(self, keys: Sequence[str]) -> tuple[str, "Entry"] | None:
        """The first of `keys` that this info has, or else that its "final_info" has."""
        for key in keys:
            if type(self.value) is not dict or key in self.value:
                entry = self.child(key)
                if entry.example is not None:
                    return key, entry
        within = self.child("final_info")
        return None if within.example is None else within.final_observation(keys)

    def at(self, path: Sequence[Any]) -> "Entry":
        return self.child(path[0]).at(path[1:]) if path else self

    @property
    def example(self) -> Any:
        """The value, or that of the first env that has one."""
        if self.is_by_env:
            return next((own for own in self.value if own is not None), None)
        return self.value

    @property
    def names(self) -> list[Any]:
        """Its keys, if it is a dict."""
        dicts = self.value if self.is_by_env else [self.value]
        keys = {key: None for own in dicts if isinstance(own, Mapping) for key in own.keys()}  # noqa: SIM118
        return [key for key in keys if not (str(key)[:1] == "_" and key[1:] in keys)]

    def dense(self, name: str) -> "Entry":
        """With one array as its value, which has no env axis if it is for all envs."""
        value, marks = self.value, self.marks
        if self.is_by_env:
            marks, example = (*marks, np.array([own is not None for own in value])), self.example
            value = _stack([example if own is None else own for own in value], 0, name)
        elif isinstance(value, tuple):
            value = _stack(value, 1, name)
        return Entry(as_array(value, name), marks, self.envs)

    def rows_on(self, kind: Kind, rows: Any) -> Any:
        """Those of `rows` that have the value."""
        for mark in self.marks:
            rows = rows & (kind.take(mark).reshape(-1) != 0)
        return rows

    @property
    def is_by_env(self) -> bool:
        value = self.value
        is_objects = type(value) is np.ndarray and value.dtype == object and value.ndim == 1
        return (is_objects or isinstance(value, list)) and len(value) == self.envs


class FetchedEntry:
    """A dense entry on its way to the host."""

    def __init__(self, stage: Stage, entry: Entry, name: str, *, borrows: bool = False) -> None:
        """With `borrows`, the value lasts only until the env's next call."""
        self._envs = entry.envs
        self._value = (stage.borrow if borrows else stage.fetch)(entry.value, name)
        self._marks: list[Fetched] = [stage.fetch(mark, name) for mark in entry.marks]

    @property
    def array(self) -> Array:
        return self._value.array

    def has_all(self, envs: Array) -> bool:
        """Takes their indices."""
        return all(mark.array[envs].all() for mark in self._marks)

    def read(self) -> tuple[Array, Array]:
        """The values with the envs first, and a mask of the envs that have one."""
        values, has = self._value.array, np.ones(self._envs, np.bool_)
        for mark in self._marks:
            has &= mark.array.reshape(-1) != 0
        if values.shape[:1] != (self._envs,):
            values = np.broadcast_to(values, (self._envs, *values.shape))
        return values, has


def columns_in(info: Entry, keys: Mapping[str, Fill], parent: str) -> Iterator[tuple[str, Entry]]:
    """The name and the dense entry of each column that `info` has for `info_keys`."""
    if not isinstance(info.example, Mapping | None):
        raise InvalidArgument(
            f"the env's {quote(parent)} is {reprlib.repr(info.value)}, not a dict"
        )
    for key, fill in keys.items():
        entry, name = info.child(key), f"{parent}/{key}"
        if isinstance(fill, dict):
            yield from columns_in(entry, fill, name)
        else:
            yield from parts_of(entry, name, splits_tuples=False)


def parts_of(entry: Entry, name: str, splits_tuples: bool) -> Iterator[tuple[str, Entry]]:
    example = entry.example
    if isinstance(example, Mapping) or (splits_tuples and isinstance(example, tuple)):
        for key in entry.names if isinstance(example, Mapping) else range(len(example)):
            yield from parts_of(entry.child(key), f"{name}/{key}", splits_tuples)
    elif example is not None:
        yield name, entry.dense(name)


def _part(value: Any, key: Any) -> Any:
    if isinstance(value, Mapping):
        return value.get(key, None)
    is_item = isinstance(value, tuple | list) and isinstance(key, int) and key < len(value)
    return value[key] if is_item else None


def _stack(values: Sequence[Any], axis: int, name: str) -> Any:
    kind = kind_of(list(values))
    try:
        if kind is None:
            return np.stack([to_numpy(value, name) for value in values], axis)
        return kind.functions.stack([kind.take(as_array(value, name)) for value in values], axis)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the env's info: {quote(name)} is not one array: {error}") from None
