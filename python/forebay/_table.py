"""Replay tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from forebay._batch import Batch, own_batch_dims
from forebay._checks import seconds, text, whole
from forebay._priorities import key_array, priority_array, send_from_gpu
from forebay._table_reading import TableReading
from forebay._table_sampling import TableSampling
from forebay._writes import Given
from forebay.errors import InvalidArgument


class Table(TableSampling, TableReading):
    """A handle on one of the daemon's tables. Threads may share it.

    It can be pickled, as its `Client` can, and is then a new handle on the same table.
    """

    # So that pickles name the public module.
    __module__ = "forebay"

    def __len__(self) -> int:
        """The frames that it holds now."""
        return self._table.size(None)

    def __bool__(self) -> bool:
        """A handle is true even while its table is empty."""
        return True

    def status(self, timeout: float | None = None) -> dict[str, Any]:
        """Its size, counts, options and columns: the fields of `TableStatus` in the wire API."""
        return self._table.status(seconds(timeout))

    @overload
    def add(
        self,
        row: Mapping[Any, Any],
        priority: float | None = None,
        *,
        writer: str | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> int: ...
    @overload
    def add(
        self,
        row: Mapping[Any, Any],
        priority: float | None = None,
        *,
        writer: str | None = None,
        wait: bool,
        timeout: float | None = None,
    ) -> int | None: ...
    def add(
        self,
        row: Mapping[Any, Any],
        priority: float | None = None,
        *,
        writer: str | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> int | None:
        """Writes one frame, as `extend` would, and returns its key."""
        given = Given(row, own_batch_dims(row), priority)
        # A batch in place of a frame is refused at once.
        if given.batch_dims == 0 and self._skips_waiting(wait, given, writer, timeout):
            return self._writes.write(self._table.send_frames, given, writer, timeout)
        key = self._writes.write(self._table.add, given, writer, timeout)
        return key if wait else None

    @overload
    def extend(
        self,
        batch: Mapping[Any, Any],
        batch_dims: int = 1,
        priorities: Any = None,
        *,
        writer: str | None = None,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> NDArray[np.int64]: ...
    @overload
    def extend(
        self,
        batch: Mapping[Any, Any],
        batch_dims: int = 1,
        priorities: Any = None,
        *,
        writer: str | None = None,
        wait: bool,
        timeout: float | None = None,
    ) -> NDArray[np.int64] | None: ...
    def extend(
        self,
        batch: Mapping[Any, Any],
        batch_dims: int = 1,
        priorities: Any = None,
        *,
        writer: str | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> NDArray[np.int64] | None:
        """Writes frames, whole or not at all, and returns their keys. Padding is dropped.

        `batch` maps names to arrays, tensors, lists or more such mappings. Their first `batch_dims`
        axes count frames; a `Batch` or a TensorDict knows its own. The first write fixes the
        columns. Later values are converted to their dtypes if they are of the same kind, or
        integers going to floats, and refused if they would not fit.

        `priorities` have the batch's shape. Frames are linked into episodes as their ids or
        observations show. A `writer` keeps its frames apart from others, and declares the last of
        the batch's axes to be time.

        With `wait=False` it copies the data and returns `None`, blocking only while 64 MiB are
        unsent. Writes stay in order, and this handle's later calls see them, except those that the
        table is holding back. A stream that prefetches does not wait for them. If one fails, those
        behind it are dropped, and the handle's next call raises the error.

        Tensors on a GPU are copied in the order of the current stream, so its later work may
        overwrite them. Into a table on that GPU, only rewards, flags, ids and priorities pass the
        host.
        """
        dims = own_batch_dims(batch)
        if dims == 0 and not isinstance(batch, Batch):
            dims = whole(batch_dims, "batch_dims", 0)
        write, given = self._writes.write, Given(batch, dims, priorities)
        if self._skips_waiting(wait, given, writer, timeout):
            return write(self._table.send_frames, given, writer, timeout)
        keys = write(self._table.extend, given, writer, timeout)
        return np.frombuffer(keys, np.int64) if wait else None

    @overload
    def add_step(
        self,
        step: Mapping[Any, Any],
        mask: Any = None,
        priorities: Any = None,
        writer: str | None = None,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> NDArray[np.int64]: ...
    @overload
    def add_step(
        self,
        step: Mapping[Any, Any],
        mask: Any = None,
        priorities: Any = None,
        writer: str | None = None,
        *,
        wait: bool,
        timeout: float | None = None,
    ) -> NDArray[np.int64] | None: ...
    def add_step(
        self,
        step: Mapping[Any, Any],
        mask: Any = None,
        priorities: Any = None,
        writer: str | None = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
    ) -> NDArray[np.int64] | None:
        """Writes one step of P envs, and returns P keys. Row i of each column is always env i.

        Where `mask` is false the row is not stored, its env's episode is cut, and its key is -1.
        Each vector env needs a handle or a `writer` of its own. `wait` is as for `extend`.
        """
        given = Given(step, own_batch_dims(step) or 1, priorities, mask)
        skips_waiting = self._skips_waiting(wait, given, writer, timeout)
        try:
            if skips_waiting:
                return self._writes.write(self._table.send_step, given, writer, timeout)
            keys = self._writes.write(self._table.add_step, given, writer, timeout)
        except InvalidArgument as error:
            if "batch_dims" not in str(error):
                raise
            advice = "Each column of a step needs a row for each env; for a single env, use add"
            raise InvalidArgument(f"{error}. {advice}") from None
        return np.frombuffer(keys, np.int64) if wait else None

    def end_episodes(self, writer: str | None = None, timeout: float | None = None) -> int:
        """Says that envs were reset by hand, so that their next frames begin episodes.

        They are those of `writer`, or else all that were written through this handle. Returns how
        many episodes were open.
        """
        name = None if writer is None else text(writer, "writer")
        return self._table.end_episodes(name, seconds(timeout))

    @overload
    def update_priorities(
        self,
        keys: Any,
        priorities: Any,
        *,
        wait: Literal[True] = True,
        timeout: float | None = None,
    ) -> int: ...
    @overload
    def update_priorities(
        self, keys: Any, priorities: Any, *, wait: bool, timeout: float | None = None
    ) -> int | None: ...
    def update_priorities(
        self, keys: Any, priorities: Any, *, wait: bool = True, timeout: float | None = None
    ) -> int | None:
        """Sets the priorities of the frames that are still stored, and returns how many those were.

        `priorities` have the shape of `keys`, perhaps with a last axis of 1, on any device. With
        `wait=False` it returns `None` at once. Bad priorities are still refused now, and this
        handle's later calls see the update or raise its error. What is on a GPU is copied in the
        order of the current stream, and so a bad priority there is raised by a later call too.
        """
        wait = wait or self._client._has_stopped_daemon
        if not wait and send_from_gpu(self._table, keys, priorities, seconds(timeout)):
            return None
        numbers = key_array(keys)
        values = priority_array(priorities, numbers.shape)
        send = self._table.update_priorities if wait else self._table.send_priorities
        return send(numbers.reshape(-1), values, seconds(timeout))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until the writes and updates that were sent with `wait=False` are applied."""
        self._table.flush(seconds(timeout))

    def delete(self, keys: Any, timeout: float | None = None) -> int:
        """Removes frames, and returns how many were still stored. Their episodes part there."""
        return self._table.delete(key_array(keys).reshape(-1), seconds(timeout))

    def clear(self, timeout: float | None = None) -> int:
        """Removes every frame, and returns how many. The columns stay."""
        return self._table.clear(seconds(timeout))

    def configure(self, *, timeout: float | None = None, **options: Any) -> None:
        """Changes options, all or none. `None` gives one its default, which lifts a rate limit.

        These can change: `capacity`, `frame_capacity`, `alpha`, `eps`, `min_size`,
        `samples_per_insert` and `tolerance`. With a new capacity the newest frames stay, with their
        keys, links and priorities, and calls wait while they are copied.
        """
        self._table.configure(options, seconds(timeout))

    def set_rate_limit(
        self,
        samples_per_insert: float | None,
        tolerance: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """Changes the rate limit while running. `None` lifts it."""
        self._table.set_rate_limit(samples_per_insert, tolerance, seconds(timeout))

    def _skips_waiting(
        self, wait: bool, given: Given, writer: str | None, timeout: float | None
    ) -> bool:
        if wait or self._client._has_stopped_daemon:
            return False
        if not self._writes.may_skip_waiting(given, writer, timeout):
            return False
        self._has_skipped_waiting = True
        return True
