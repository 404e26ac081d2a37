"""The methods of `Table` that read and overwrite stored frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, overload

from forebay import _core
from forebay._batch import Batch
from forebay._checks import device_name, seconds, whole
from forebay._draws import Columns, wanted_columns
from forebay._priorities import key_array
from forebay._table_handle import TableHandle


class _Scan(Iterator[Batch]):
    """Unlike a generator, it can go on after an error."""

    def __init__(self, scan: _core.TableScan, timeout: float | None, table: TableHandle) -> None:
        self._scan = scan
        self._timeout = timeout
        # Its client may own the daemon.
        self._table = table

    def __next__(self) -> Batch:
        batch = self._scan.next(self._timeout)
        if batch is None:
            raise StopIteration
        return Batch._wrap(batch)


class TableReading(TableHandle):
    def scan(
        self,
        batch_size: int = 1024,
        columns: Columns | None = None,
        newest: int | None = None,
        *,
        cast: bool = True,
        device: object = None,
        timeout: float | None = None,
    ) -> Iterator[Batch]:
        """Yields every frame that is stored at this call and is still there, once, oldest first.

        Reads spend no rate limit, no random state and no `max_times_sampled`.

        Args:
            batch_size: The most frames in a batch.
            columns: As for `sample`. By default all, together with the "sample/" columns by which
                `extend` gives copies of the frames the same links and priorities.
            newest: Only this many of the last frames.
            cast: With `False`, values are as they are stored, without the table's `DTypeCast`s.
            device: As for `sample`.
            timeout: For each batch.
        """
        size = whole(batch_size, "batch_size")
        count = None if newest is None else whole(newest, "newest", 0)
        scan = self._table.scan(size, count, _reading(columns, cast, device), seconds(timeout))
        return _Scan(scan, seconds(timeout), self)

    def episodes(
        self,
        partial: bool = False,
        columns: Columns | None = None,
        *,
        cast: bool = True,
        device: object = None,
        timeout: float | None = None,
    ) -> Iterator[Batch]:
        """Yields each episode that is stored whole as a `[T]` batch, in the order of their ends.

        With `partial`, also each run of steps that lacks its episode's start or end. The other
        arguments are as for `scan`.
        """
        reading = _reading(columns, cast, device)
        scan = self._table.episodes(bool(partial), reading, seconds(timeout))
        return _Scan(scan, seconds(timeout), self)

    def get(
        self,
        keys: Any,
        columns: Columns | None = None,
        *,
        cast: bool = True,
        device: object = None,
        timeout: float | None = None,
    ) -> Batch:
        """The frames with these keys, in their shape. The other arguments are as for `scan`.

        Where a frame has left, or the key is -1, the row is zeros and "sample/mask" is false.
        """
        numbers, reading = key_array(keys), _reading(columns, cast, device)
        batch = self._table.get(numbers.reshape(-1), numbers.shape, reading, seconds(timeout))
        return Batch._wrap(batch)

    @overload
    def update(
        self,
        keys: Any,
        columns: Mapping[Any, Any],
        wait: Literal[True] = True,
        *,
        cast: bool = True,
        timeout: float | None = None,
    ) -> int: ...
    @overload
    def update(
        self,
        keys: Any,
        columns: Mapping[Any, Any],
        wait: bool,
        *,
        cast: bool = True,
        timeout: float | None = None,
    ) -> int | None: ...
    def update(
        self,
        keys: Any,
        columns: Mapping[Any, Any],
        wait: bool = True,
        *,
        cast: bool = True,
        timeout: float | None = None,
    ) -> int | None:
        """Overwrites stored columns, all or none, and returns how many frames were still stored.

        Each column begins with the shape of `keys`, and has values as `get` gives them with the
        same `cast`. Of a repeated key, the last row stays. A new reward reaches n-step returns.
        Flags, ids, stacked images and a column without its "next/" twin are refused.

        With `wait=False` it copies the data and returns `None`. This handle's later calls see the
        update, or raise its error.
        """
        numbers = key_array(keys)
        values = self._writes.pack_update(columns, numbers.shape, bool(cast), timeout)
        waits = wait or self._client._has_stopped_daemon
        self._has_skipped_waiting |= not waits
        send = self._table.update if waits else self._table.send_update
        met = send(numbers.reshape(-1), values, not cast, seconds(timeout))
        return met if wait else None


def _reading(columns: Columns | None, cast: bool, device: object) -> _core._Reading:
    return wanted_columns(columns), not cast, device_name(device)
