"""Turns a caller's columns into a table's writes."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from forebay import _core
from forebay._arrays import dtype_named, to_numpy, type_text
from forebay._batch import Batch
from forebay._checks import quote, seconds, text
from forebay._columns import KnownDTypes, flatten, pack
from forebay._priorities import priority_array
from forebay._transforms import cast_columns
from forebay.errors import InvalidArgument

Written = TypeVar("Written")
# Takes the frames, their priorities, the writer, their device and a timeout.
Send = Callable[[_core.Batch, NDArray[Any], str | None, str | None, float | None], Written]

_IDS = "collector/traj_ids"
_NO_PRIORITIES = np.empty(0)
_NO_MASK = np.empty(0, np.bool_)
# In the error of an earlier call that did not wait.
_OF_AN_EARLIER_CALL = "sent without waiting"


class Writes:
    """Converts the columns of one handle's writes to the dtypes that its table has."""

    def __init__(self, table: _core.Table) -> None:
        self._table = table
        self._follows_origin = table.device_option == "auto"
        self._dtypes: KnownDTypes = {}
        self._cast_one_way: set[str] = set()

    def may_skip_waiting(self, timeout: float | None) -> bool:
        """A write that might fix the columns waits, in case another writer fixes them first."""
        if not self._dtypes:
            self._ask_for_dtypes(timeout)
        return bool(self._dtypes)

    def write(
        self,
        send: Send[Written],
        columns: Mapping[Any, Any],
        batch_dims: int,
        priorities: Any,
        writer: str | None,
        timeout: float | None,
    ) -> Written:
        name = None if writer is None else text(writer, "writer")
        try:
            return self._convert_and_send(send, columns, batch_dims, priorities, name, timeout)
        except (ValueError, TypeError):
            # The caller may go on without these frames.
            self._table.note_refused_write(name, _ids_in(columns))
            raise

    def _convert_and_send(
        self,
        send: Send[Written],
        columns: Mapping[Any, Any],
        batch_dims: int,
        priorities: Any,
        name: str | None,
        timeout: float | None,
    ) -> Written:
        origin = _device_of(columns) if self._follows_origin else None
        if isinstance(columns, Batch) and columns.device.startswith("cuda"):
            columns = columns.to("cpu")
        wait = seconds(timeout)
        dtypes = self._dtypes or self._ask_for_dtypes(timeout)
        try:
            return send(*self._pack(columns, batch_dims, priorities, dtypes), name, origin, wait)
        except InvalidArgument as error:
            if _OF_AN_EARLIER_CALL in str(error):
                self._dtypes = {}
                raise
            # Another writer may have fixed the columns since, or the table been made anew.
            if (newer := self._ask_for_dtypes(timeout)) == dtypes:
                raise
        return send(*self._pack(columns, batch_dims, priorities, newer), name, origin, wait)

    def _pack(
        self, columns: Mapping[Any, Any], dims: int, priorities: Any, dtypes: KnownDTypes
    ) -> tuple[_core.Batch, NDArray[Any]]:
        try:
            # The daemon turns a sample back into what was stored.
            if self._cast_one_way and "sample/key" in flatten(columns):
                dtypes = {**dtypes, **dict.fromkeys(self._cast_one_way)}
            batch = pack(columns, dims, dtypes)
            if priorities is None:
                return batch, _NO_PRIORITIES
            return batch, priority_array(priorities, tuple(batch.shape), (math.prod(batch.shape),))
        except InvalidArgument as error:
            message = f"table {quote(self._table.name)}: {error}; nothing was written"
            raise InvalidArgument(message) from None

    def _ask_for_dtypes(self, timeout: float | None) -> KnownDTypes:
        status = self._table.status(seconds(timeout))
        stored = {column["name"]: dtype_named(column["dtype"]) for column in status["columns"]}
        transforms = status["options"]["transforms"]
        dtypes = stored | dict.fromkeys(cast_columns(transforms, with_orig_dtype=True))
        self._cast_one_way = cast_columns(transforms, with_orig_dtype=False)
        self._dtypes = dtypes if stored else {}
        return dtypes


def mask_array(mask: Any) -> NDArray[np.bool_]:
    if mask is None:
        return _NO_MASK
    array = to_numpy(mask, "mask")
    is_flags = array.dtype == np.bool_ or (
        array.dtype.kind in "iuf" and np.isin(array, (0, 1)).all()
    )
    if not is_flags or array.size == 0 or array.shape not in ((array.size,), (array.size, 1)):
        raise InvalidArgument(
            "mask must be True or False for each env, such as ~autoreset, not "
            f"{type_text(array.dtype, array.shape)} with other values or another shape"
        )
    return array.astype(np.bool_, order="C", copy=False).reshape(-1)


def _ids_in(columns: Mapping[Any, Any]) -> _core.Batch:
    """The trajectory ids of a write that was refused, as far as they can be read."""
    try:
        ids = to_numpy(flatten(columns).get(_IDS, ()), _IDS).reshape(-1)
    except InvalidArgument:
        ids = np.empty(0)
    return pack({_IDS: ids}, 1)


def _device_of(columns: Mapping[Any, Any]) -> str:
    """A GPU that a column is on, or else the host."""
    if isinstance(columns, Batch):
        return columns.device
    pending = list(flatten(columns).values())
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            # A tuple may be a branch. In a list, the first frame speaks for all.
            pending.extend(value if isinstance(value, tuple) else value[:1])
        elif (device := str(getattr(value, "device", ""))).startswith("cuda"):
            return device
    return "cpu"
