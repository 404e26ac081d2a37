"""What a worker takes from one env's `info`. Only a key in `info_keys` can cause an error."""

import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from forebay._arrays import Array, DType, to_numpy
from forebay._checks import quote
from forebay._columns import flatten
from forebay._process.buffers import Buffers, cast_exactly, check_shape, fitted
from forebay._process.env_options import Fill, list_keys
from forebay.errors import Error, InvalidArgument

MASK = "action_mask"
# The `source` of the infos that a policy is given.
FOR_POLICY = "the policy takes info, but the info of a reset or a step"
_PREFIX = "next/info/"
# A float64 holds every whole number up to this.
_EXACT = 2**53


class InfoColumns:
    """The columns "next/info/KEY"."""

    def __init__(self, keys: dict[str, Fill], envs: int, source: str = "a step's info") -> None:
        """`source` names the infos in errors."""
        # None until the first step has shown the columns.
        self.buffers = None if keys else Buffers(envs, ())
        self._keys = keys
        self._envs = envs
        self._source = source
        fills = flatten({"next/info": keys})
        self._fills = {name: fill for name, fill in fills.items() if fill is not None}
        self._unfilled = [name for name in fills if name not in self._fills]

    def record(self, env: int, info: Any) -> None:
        columns = flatten({"next/info": _filled(self._keys, info, _PREFIX, self._source)})
        buffers = self._buffers_like(columns)
        for name, value in columns.items():
            array = _exactly(to_numpy(value, name), buffers.arrays[name].dtype, name)
            buffers.put_column(name, env, array, "the env's info")

    def record_rows(self, rows: Array, columns: Mapping[str, tuple[Array, Array]]) -> None:
        """As `record` for all the envs that `rows` marks, at once.

        `columns` has each value with the envs first, and a mask of the envs that have that value.
        """
        if not rows.any():
            return
        given = {name: pair for name, pair in columns.items() if (pair[1] & rows).any()}
        for key in self._unfilled:
            parts = [has for name, (_, has) in given.items() if f"{name}/".startswith(f"{key}/")]
            if not parts or not all(has[rows].all() for has in parts):
                raise _lacks(key, "", self._source)
        firsts = {name: values[has.argmax()] for name, (values, has) in given.items()}
        buffers = self._buffers_like(self._fills | firsts)
        for name, fill in self._fills.items():
            buffers.arrays[name][rows] = fill
        for name, (values, has) in given.items():
            target, taken = buffers.arrays[name], has & rows
            check_shape(values.shape, name, target.shape, "the env's info")
            array = _exactly(values[taken], target.dtype, name)
            target[taken] = fitted(array, name, target.dtype, array.shape, "the env's info")

    def fill_of(self, name: str) -> Array | None:
        fill: Array | None = self._fills.get(name)
        return fill

    def nested(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Values by column, nested as an info is."""
        return _nested({name.removeprefix(_PREFIX): v for name, v in columns.items()}, self._keys)

    def _buffers_like(self, columns: Mapping[str, Any]) -> Buffers:
        """`columns` has one env's values. The first that come decide the columns' types."""
        if self.buffers is None:
            firsts = [
                (name, self._fills[name] if name in self._fills else _widened(value, name))
                for name, value in columns.items()
            ]
            self.buffers = Buffers.like(self._envs, firsts, env_axes=0)
        if changed := columns.keys() ^ self.buffers.arrays.keys():
            name = min(changed)
            raise InvalidArgument(
                f"the env's info has {quote(name)} in only some steps; give a fill value for the "
                f"others, such as {_example(name, '0.0')}"
            )
        return self.buffers


def _nested(columns: dict[str, Any], keys: Mapping[str, Fill]) -> dict[str, Any]:
    """A slash nests, unless one of `keys` itself has it."""
    values, groups = {}, defaultdict[str, dict[str, Any]](dict)
    for name, value in columns.items():
        owners = (key for key in keys if f"{name}/".startswith(f"{key}/"))
        key = max(owners, key=len, default=name.partition("/")[0])
        if key == name:
            values[key] = value
        else:
            groups[key][name[len(key) + 1 :]] = value
    for key, group in groups.items():
        within = keys.get(key)
        values[key] = _nested(group, within if isinstance(within, dict) else {})
    return values


def _lacks(column: str, others: str, source: str) -> InvalidArgument:
    return InvalidArgument(
        f"{source} has no {quote(column.rpartition('/')[2])}, which info_keys needs{others}. Give "
        f"a fill value for such steps, which also sets the dtype: {_example(column, 'False')}, or "
        "0.0 for a number"
    )


def _filled(keys: dict[str, Fill], info: Any, prefix: str, source: str) -> dict[str, Any]:
    if not isinstance(info, Mapping | None):
        raise InvalidArgument(f"the env's {quote(prefix[:-1])} is {reprlib.repr(info)}, not a dict")
    info = {} if info is None else info
    values = {}
    for key, fill in keys.items():
        value = info.get(key)
        if isinstance(fill, dict):
            value = _filled(fill, value, f"{prefix}{key}/", source)
        elif value is None and (value := fill) is None:
            others = list_keys({k: v for k, v in info.items() if v is not None})
            raise _lacks(prefix + key, f"; it has {others}", source)
        values[key] = value
    return values


def _example(column: str, fill: str) -> str:
    for key in reversed(column.removeprefix(_PREFIX).split("/")):
        fill = f"{{{quote(key)}: {fill}}}"
    return f"info_keys={fill}"


def _widened(value: Any, name: str) -> Array:
    """A plain integer says nothing of the values to come: a cost is often 0, and later 0.5."""
    array = to_numpy(value, name)
    is_plain = array.dtype == np.int64 and (array.ndim == 0 or isinstance(value, list | tuple))
    return array.astype(np.float64) if is_plain and _fits_float64(array) else array


def _fits_float64(array: Array) -> bool:
    if array.ndim == 0:
        return abs(int(array)) <= _EXACT
    return bool(((array >= -_EXACT) & (array <= _EXACT)).all())


def _exactly(array: Array, dtype: DType, name: str) -> Array:
    """Casts between kinds where no value changes, such as 1.0 for a column of bools."""
    if array.dtype == dtype:
        return array
    if dtype.kind in "biu":
        if (cast := cast_exactly(array, dtype)) is not None:
            return cast
        fill = "0.0"
    elif dtype == np.float64 and array.dtype.kind in "iu" and not _fits_float64(array):
        fill = "0"
    else:
        return array
    if array.ndim > 0:
        fill = f"np.full({array.shape}, {fill})"
    raise InvalidArgument(
        f"the env's info: column {quote(name)} is {dtype}, which cannot hold "
        f"{reprlib.repr(array.tolist())}. A fill value sets the dtype: {_example(name, fill)}"
    )


def may_hold_mask(info: Any) -> bool:
    """A quick look at a vector env's info, or at a list of single envs' infos."""
    for own in info if isinstance(info, list | tuple) else (info,):
        if (type(own) is dict or isinstance(own, Mapping)) and MASK in own:
            return True
    return False


class InfoMasks:
    """The "action_mask" of each env's latest info, for random actions."""

    def __init__(
        self,
        is_required: bool,
        actions: Sequence[str],
        bounds: Sequence[tuple[Sequence[float], Sequence[float]]],
    ) -> None:
        """`actions` names the action's columns, and `bounds` has the low and high of each."""
        self._is_required = is_required
        self._buffers: Buffers | None = None
        # By the name of its mask, the size of each part whose elements have two choices.
        self._binary_sizes = {
            MASK + name.removeprefix("action"): len(low)
            for name, (low, high) in zip(actions, bounds, strict=True)
            if all(top - bottom == 1 for bottom, top in zip(low, high, strict=True))
        }
        # By column, the value that allows any action.
        self._free: dict[str, int] = {}

    def read(self, infos: list[Any]) -> Buffers | None:
        """None until an env has had a mask. An env without one may take any action."""
        unmasked = [env for env, info in enumerate(infos) if not self._take(env, info, len(infos))]
        if unmasked and self._buffers is not None:
            for name, array in self._buffers.arrays.items():
                array[unmasked] = self._free.get(name, 1)
        return self._buffers

    def read_rows(self, rows: Array, parts: Mapping[str, tuple[Array, Array]]) -> Buffers | None:
        """As `read` for the envs that `rows` marks. `parts` is as for `InfoColumns.record_rows`."""
        try:
            if parts:
                firsts = {name: values[0].astype(np.float32) for name, (values, _) in parts.items()}
                for name, array in self._buffers_like(firsts, len(rows)).arrays.items():
                    check_shape(parts[name][0].shape, name, array.shape, "the env's info")
        except Error:
            if self._is_required:
                raise
            parts = {}
        for name, array in self._buffers.arrays.items() if self._buffers else ():
            array[rows] = self._free.get(name, 1)
            if parts:
                values, has = parts[name]
                array[has & rows] = values[has & rows]
        return self._buffers

    def _take(self, env: int, info: Any, envs: int) -> bool:
        if not isinstance(info, Mapping) or info.get(MASK) is None:
            return False
        try:
            self._put(env, info[MASK], envs)
        except Error:
            if self._is_required:
                raise
            return False
        return True

    def _put(self, env: int, mask: Any, envs: int) -> None:
        parts = flatten({MASK: mask}, lambda name: True)
        arrays = {name: to_numpy(part, name).astype(np.float32) for name, part in parts.items()}
        buffers = self._buffers_like(arrays, envs)
        for name, array in arrays.items():
            buffers.put_column(name, env, array, "the env's info")

    def _buffers_like(self, arrays: dict[str, Array], envs: int) -> Buffers:
        """`arrays` are the parts of one env's mask."""
        if self._buffers is None:
            self._buffers = Buffers.like(envs, arrays.items(), env_axes=0)
            for part, size in self._binary_sizes.items():
                names = [name for name in arrays if f"{name}/".startswith(f"{part}/")]
                # Gymnasium's form, with one value for each element, in which 0 and 1 force it.
                if sum(arrays[name].size for name in names) == size:
                    self._free.update(dict.fromkeys(names, 2))
        if arrays.keys() != self._buffers.arrays.keys():
            raise InvalidArgument(f"the parts of the env's {quote(MASK)} change from step to step")
        return self._buffers


def score_in(info: Any) -> float | None:
    """As RecordEpisodeStatistics reports it. Anything else under that name is no score."""
    episode = info.get("episode") if isinstance(info, Mapping) else None
    if not isinstance(episode, Mapping) or "r" not in episode:
        return None
    try:
        score = to_numpy(episode["r"], "r")
    except InvalidArgument:
        return None
    return float(score.item()) if score.size == 1 else None
