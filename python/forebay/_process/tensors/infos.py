"""What a worker takes from a tensor env's `info`: columns, masks, scores and a policy's input."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from forebay._arrays import Array
from forebay._process.buffers import Buffers, check_shape
from forebay._process.env_options import Fill
from forebay._process.infos import MASK, InfoColumns, InfoMasks
from forebay._process.tensors.entries import Entry, FetchedEntry, columns_in, parts_of
from forebay._process.tensors.kinds import Kind
from forebay._process.tensors.stage import Stage
from forebay._process.vector_infos import keys_of_ended_step, keys_of_reset
from forebay.errors import InvalidArgument

_Fetching: TypeAlias = dict[str, FetchedEntry]
_PARENT = "next/info"
_ALWAYS_READ = frozenset({MASK, "episode", "final_info"})


class TensorInfos:
    """A step's info is sent to the stage with `send_step`, and recorded with `record_step`."""

    def __init__(
        self,
        stage: Stage,
        keys: dict[str, Fill],
        stored: InfoColumns,
        masks: InfoMasks,
        is_same_step: bool,
    ) -> None:
        # Set for a policy that takes info.
        self.for_policy: InfoColumns | None = None
        self.mask: Buffers | None = None
        self._stage = stage
        self._keys = keys
        self._stored = stored
        self._masks = masks
        self._is_same_step = is_same_step
        # Of the step under way. `_last` has the columns of the envs whose episodes it ends.
        self._columns: _Fetching = {}
        self._last: _Fetching = {}
        self._mask: _Fetching = {}
        self._score: FetchedEntry | None = None
        self._keys_of_reset: set[Any] = set()
        # The envs and the columns of a reset whose info is not on the host yet.
        self._reset: tuple[Array, dict[str, Entry]] | None = None

    def send_reset(self, info: Entry, rows: Array) -> None:
        found = dict(columns_in(info, self._keys, _PARENT)) if self.for_policy else {}
        columns, mask = self._fetch(found.items()), self._fetch_mask(info)
        self._reset = rows, found

        def record() -> None:
            self._reset = None
            self._record_mask(rows, mask)
            if self.for_policy is not None and self._keys:
                self.for_policy.record_rows(rows, _read(columns))

        self._stage.after_flush(record)

    def send_step(self, info: Entry, own_keys: set[Any] | None) -> None:
        """`own_keys` are those that the info had beneath the vector wrappers."""
        self._mask, self._score = {}, None
        if not self._keys and type(info.value) is dict and _ALWAYS_READ.isdisjoint(info.value):
            return
        self._mask = self._fetch_mask(info)
        final_info = info.child("final_info")
        has_final_info = self._is_same_step and isinstance(final_info.example, Mapping)
        episode = info.child("episode")
        if has_final_info and episode.example is None:
            episode = final_info.child("episode")
        if (score := episode.child("r")).example is not None:
            # Anything else under that name is no score.
            with contextlib.suppress(InvalidArgument):
                self._score = FetchedEntry(self._stage, score.dense("r"), "r")
        if not self._keys:
            return
        self._columns = self._last = self._fetch(columns_in(info, self._keys, _PARENT))
        if has_final_info:
            beside = keys_of_ended_step(info.names, own_keys)
            self._last = _under(self._columns, beside & self._keys.keys())
            within = {key: fill for key, fill in self._keys.items() if key not in beside}
            self._last |= self._fetch(columns_in(final_info, within, _PARENT))
        self._keys_of_reset = keys_of_reset(self._keys, has_final_info, own_keys)

    def record_step(self, stepped: Array, ended: Array) -> None:
        """`stepped` leaves out the envs that have spent the step on a reset."""
        if not (self._keys or self._mask or self.mask):
            return
        everyone = np.ones_like(ended)
        self._record_mask(everyone, self._mask)
        if not self._keys:
            return
        columns = _read(self._columns)
        if self._last is self._columns:
            self._stored.record_rows(stepped, columns)
        else:
            self._stored.record_rows(stepped & ~ended, columns)
            self._stored.record_rows(ended, _read(self._last))
        if self.for_policy is not None and self._is_same_step:
            self.for_policy.record_rows(~ended, columns)
            self.for_policy.record_rows(ended, _under(columns, self._keys_of_reset))
        elif self.for_policy is not None:
            self.for_policy.record_rows(everyone, columns)

    def scores(self, ended: Array) -> dict[int, float]:
        if self._score is None:
            return {}
        values, has = self._score.read()
        if values.size != len(ended):
            return {}
        envs = np.flatnonzero(ended & has)
        scores = values.reshape(-1)[envs].astype(np.float64)
        return dict(zip(envs.tolist(), scores.tolist(), strict=True))

    def policy_info(self, kind: Kind) -> dict[str, Any]:
        columns = self.for_policy
        if columns is None or not self._keys:
            return {}
        if columns.buffers is None:
            # Only the host can tell the columns' dtypes, which it does once.
            self._stage.flush()
        assert columns.buffers is not None
        arrays: dict[str, Any] = dict(columns.buffers.arrays)
        if self._reset is not None:
            # The host checks these values when the step's copy brings them.
            rows, found = self._reset
            for name, array in arrays.items():
                if (fill := columns.fill_of(name)) is not None:
                    array[rows] = fill
                if (entry := found.get(name)) is not None:
                    value = kind.copy(entry.value, array.dtype)
                    if value.shape[:1] != (len(rows),):
                        value = kind.functions.broadcast_to(value, (len(rows), *value.shape))
                    check_shape(value.shape, name, array.shape, "the env's info")
                    arrays[name] = kind.where(entry.rows_on(kind, kind.take(rows)), value, array)
        return columns.nested(arrays)

    def _fetch(self, entries: Iterable[tuple[str, Entry]]) -> _Fetching:
        return {name: FetchedEntry(self._stage, entry, name) for name, entry in entries}

    def _fetch_mask(self, info: Entry) -> _Fetching:
        try:
            return self._fetch(parts_of(info.child(MASK), MASK, splits_tuples=True))
        except InvalidArgument:
            if MASK in self._keys:
                raise
            return {}

    def _record_mask(self, rows: Array, parts: _Fetching) -> None:
        if parts or self.mask is not None:
            self.mask = self._masks.read_rows(rows, _read(parts))


def _read(columns: _Fetching) -> dict[str, tuple[Array, Array]]:
    return {name: entry.read() for name, entry in columns.items()}


def _under(columns: Mapping[str, Any], keys: Iterable[Any]) -> dict[str, Any]:
    """Those that belong to the given `info_keys`."""
    prefixes = tuple(f"{_PARENT}/{key}/" for key in keys)
    return {name: value for name, value in columns.items() if f"{name}/".startswith(prefixes)}
