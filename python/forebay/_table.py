"""Replay tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from forebay import _core
from forebay._batch import Batch, buffers_of, own_batch_dims
from forebay._checks import device_name, seconds, text, whole
from forebay._columns import path
from forebay._gpu import DEFAULT_STREAM, current_stream
from forebay._priorities import key_array, priority_array, send_from_gpu
from forebay._samples import BetaSchedule, Samples
from forebay._writes import Given, Writes
from forebay.errors import InvalidArgument

if TYPE_CHECKING:
    from forebay._client import Client

Normalize = Literal["table", "batch"]
Columns = Sequence[str | tuple[str, ...]]


class Table:
    """A handle on one of the daemon's tables. Threads may share it."""

    def __init__(self, table: _core.Table, address: str, client: Client) -> None:
        self._table = table
        self._address = address
        # It may own the daemon.
        self._client = client
        self._writes = Writes(table)
        self._has_skipped_waiting = False

    def __del__(self) -> None:
        """Sees the writes that did not wait into the table, while the client is still there."""
        if self._has_skipped_waiting:
            self._table.await_writes_at_end()

    @property
    def name(self) -> str:
        return self._table.name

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
        wait: Literal[False],
        timeout: float | None = None,
    ) -> None: ...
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
        wait: Literal[False],
        timeout: float | None = None,
    ) -> None: ...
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
        wait: Literal[False],
        timeout: float | None = None,
    ) -> None: ...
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

    def sample(
        self,
        n: int,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        slice_len: int | None = None,
        pad: bool = False,
        burn_in: int = 0,
        beta: float | None = None,
        normalize: Normalize | None = None,
        columns: Columns | None = None,
        device: object = None,
        non_blocking: bool = False,
        out: Batch | None = None,
        timeout: float | None = None,
    ) -> Batch:
        """Draws `n` frames or slices, once `min_size` and the rate limit allow it.

        Args:
            n_step: Makes "next/reward" the sum over up to this many steps of the episode, and the
                other "next/" columns the last step's. Adds "next/steps" and "next/discount".
            gamma: The discount for `n_step`.
            slice_len: Gives the shape `[n, burn_in + slice_len]`: consecutive steps of an episode.
            pad: Any frame may start a slice, and "sample/mask" is false where steps ran out.
            burn_in: Steps from before the start, masked where there are none.
            beta: The exponent of a prioritized table's "sample/weight"; by default 0.4.
            normalize: The weight 1 goes to the smallest mass in the "table", the default, or in
                the "batch".
            columns: The stored ones that are wanted. "next" stands for all under it.
            device: This process's device for the result, in place of a `DeviceCast`'s.
            non_blocking: As for `Batch.to`.
            out: A batch from `empty_batch`, which is overwritten and returned. On a GPU that
                happens in the order of the current stream, except for "sample/key".
        """
        options = _draw(n_step, gamma, beta, normalize, columns)
        options.update(slice_len=slice_len, pad=pad, burn_in=burn_in)
        return self._sample(n, options, device, non_blocking, out, timeout)

    def empty_batch(
        self,
        n: int,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        slice_len: int | None = None,
        pad: bool = False,
        burn_in: int = 0,
        beta: float | Callable[[int], float] | None = None,
        normalize: Normalize | None = None,
        columns: Columns | None = None,
        device: object = None,
        timeout: float | None = None,
    ) -> Batch:
        """Zeros in the shape of a sample with these options, to pass as `out`. Its keys are -1.

        It draws nothing, and waits only for the first write, which fixes the table's columns.
        """
        options = _draw(n_step, gamma, None if callable(beta) else beta, normalize, columns)
        options.update(slice_len=slice_len, pad=pad, burn_in=burn_in)
        batch = Batch._wrap(
            self._table.empty_batch(whole(n, "n"), options, device_name(device), seconds(timeout))
        )
        batch._is_out = True
        return batch

    def sample_episodes(
        self,
        n: int,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        beta: float | None = None,
        normalize: Normalize | None = None,
        columns: Columns | None = None,
        device: object = None,
        non_blocking: bool = False,
        out: None = None,
        timeout: float | None = None,
    ) -> Batch:
        """Draws `n` episodes that are stored whole, padded to the longest under "sample/mask".

        They have no fixed shape, so an `out` is refused.
        """
        options = _draw(n_step, gamma, beta, normalize, columns)
        return self._sample(n, {**options, "episodes": True}, device, non_blocking, out, timeout)

    def samples(
        self,
        n: int,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        slice_len: int | None = None,
        pad: bool = False,
        burn_in: int = 0,
        beta: float | Callable[[int], float] | None = None,
        normalize: Normalize | None = None,
        columns: Columns | None = None,
        device: object = None,
        prefetch: int | None = None,
        out: Batch | None = None,
        timeout: float | None = None,
    ) -> Samples:
        """The fast way to `sample`: iterates over batches that are drawn ahead.

        `prefetch` is how many: by default none if the table has `max_times_sampled` or samples
        "without_replacement", 2 if priorities steer the draws, and otherwise from 2 up to about
        4 MiB of them (16 MiB of large ones), as the trainer proves fast. On the table's own GPU
        that is at least 16, or 128 MiB. They are drawn anew after this client's `clear`. Except
        "without_replacement", they also are when it deletes one of their frames, and once a quarter
        of the table has changed. `beta` may be a function of the batch's number, from 0. `timeout`
        is for each batch. With `out`, each batch is written into it, as by `sample`.
        """
        schedule = BetaSchedule(beta) if callable(beta) else None
        options = _draw(n_step, gamma, None if callable(beta) else beta, normalize, columns)
        options.update(slice_len=slice_len, pad=pad, burn_in=burn_in)
        stream = self._table.samples(
            whole(n, "n"),
            options,
            device_name(device),
            None if prefetch is None else whole(prefetch, "prefetch", 0),
            None if schedule is None else schedule.weakly(),
            buffers_of(out),
            seconds(timeout),
        )
        return Samples(self.name, stream, seconds(timeout), out, held=(self, schedule))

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
        self, keys: Any, priorities: Any, *, wait: Literal[False], timeout: float | None = None
    ) -> None: ...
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

    def __repr__(self) -> str:
        return f"Table({self.name!r}, address={self._address!r})"

    def _skips_waiting(
        self, wait: bool, given: Given, writer: str | None, timeout: float | None
    ) -> bool:
        if wait or self._client._has_stopped_daemon:
            return False
        if not self._writes.may_skip_waiting(given, writer, timeout):
            return False
        self._has_skipped_waiting = True
        return True

    def _sample(
        self,
        n: int,
        options: dict[str, Any],
        device: object,
        non_blocking: bool,
        out: Batch | None,
        timeout: float | None,
    ) -> Batch:
        buffers = buffers_of(out)
        stream = DEFAULT_STREAM if buffers is None else current_stream(buffers.device)
        batch = self._table.sample(
            whole(n, "n"),
            options,
            device_name(device),
            bool(non_blocking),
            buffers,
            stream,
            seconds(timeout),
        )
        return Batch._wrap(batch) if out is None else out._refilled()


def _draw(
    n_step: int | None,
    gamma: float | None,
    beta: float | None,
    normalize: Normalize | None,
    columns: Columns | None,
) -> dict[str, Any]:
    """The fields of the wire API's `DrawOptions` that every kind of sample takes."""
    if callable(beta):
        raise InvalidArgument("beta must be a number here; only samples takes a function")
    if columns is not None:
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise InvalidArgument(f"columns must be a list of names, not {columns!r}")
        # On the wire, none stands for all.
        columns = [path(column) for column in columns] or ["sample/key"]
    return {
        "n_step": n_step,
        "gamma": gamma,
        "beta": beta,
        "normalize": normalize,
        "columns": columns,
    }
