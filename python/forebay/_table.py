"""Replay tables, and streams of their samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from forebay import _core
from forebay._arrays import DType, dtype_named
from forebay._batch import Batch, own_batch_dims
from forebay._checks import device_name, quote, seconds, whole
from forebay._columns import pack
from forebay.errors import InvalidArgument

if TYPE_CHECKING:
    from forebay._client import Client

Written = TypeVar("Written")


class Samples(Iterator[Batch]):
    """Samples that are drawn ahead of the trainer. `Table.samples` makes one.

    It ends when it would wait and every collector that feeds the table has finished. Closing it,
    or letting go of it, refunds the unused batches to the rate limit.
    """

    def __init__(self, table: Table, stream: _core.SampleStream, timeout: float | None) -> None:
        self._table = table
        self._stream = stream
        self._timeout = timeout

    def next(self, timeout: float | None = None) -> Batch:
        """As `next(samples)`. A `timeout` replaces the stream's, and `math.inf` lifts it.

        After a `Timeout` it can go on.
        """
        batch = self._stream.next(self._timeout if timeout is None else seconds(timeout))
        if batch is None:
            raise StopIteration
        return Batch._wrap(batch)

    def __next__(self) -> Batch:
        return self.next()

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> Samples:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Samples(table={self._table.name!r})"


class Table:
    """A handle on one of the daemon's tables. Threads may share it."""

    def __init__(self, client: Client, table: _core.Table) -> None:
        self._client = client
        self._table = table
        self._dtypes: dict[str, DType] = {}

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

    def add(self, row: Mapping[Any, Any], timeout: float | None = None) -> int:
        """Writes one frame, as `extend` would, and returns its key."""
        return self._write(self._table.add, row, own_batch_dims(row), seconds(timeout))

    def extend(
        self, batch: Mapping[Any, Any], batch_dims: int = 1, *, timeout: float | None = None
    ) -> NDArray[np.int64]:
        """Writes frames, whole or not at all, and returns their keys. Padding is dropped.

        `batch` maps names to arrays, tensors, lists or more such mappings. Their first `batch_dims`
        axes count frames; a `Batch` or a TensorDict knows its own. The first write fixes the
        columns. Later values are converted to their dtypes if they are of the same kind, or
        integers going to floats, and refused if they would not fit.
        """
        dims = own_batch_dims(batch)
        if dims == 0 and not isinstance(batch, Batch):
            dims = whole(batch_dims, "batch_dims", 0)
        keys = self._write(self._table.extend, batch, dims, seconds(timeout))
        return np.frombuffer(keys, np.int64)

    def sample(self, n: int, *, device: object = None, timeout: float | None = None) -> Batch:
        """Draws `n` frames to `device`, once `min_size` and the rate limit allow it."""
        return Batch._wrap(self._table.sample(whole(n, "n"), device_name(device), seconds(timeout)))

    def samples(
        self,
        n: int,
        *,
        device: object = None,
        prefetch: int | None = None,
        timeout: float | None = None,
    ) -> Samples:
        """The fast way to sample: iterates over batches of `n` that are drawn ahead.

        `prefetch` is how many, by default about 4 MiB of them. `timeout` is for each batch.
        """
        depth = None if prefetch is None else whole(prefetch, "prefetch")
        stream = self._table.samples(whole(n, "n"), device_name(device), depth)
        return Samples(self, stream, seconds(timeout))

    def set_rate_limit(
        self,
        samples_per_insert: float | None,
        tolerance: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """Changes the rate limit while running. `None` lifts it."""
        self._table.set_rate_limit(samples_per_insert, tolerance, seconds(timeout))

    def __repr__(self) -> str:
        return f"Table({self.name!r}, address={self._client.address!r})"

    def _write(
        self,
        send: Callable[[_core.Batch, float | None], Written],
        columns: Mapping[Any, Any],
        batch_dims: int,
        timeout: float | None,
    ) -> Written:
        if isinstance(columns, Batch) and columns.device.startswith("cuda"):
            columns = columns.to("cpu")
        dtypes = self._dtypes or self._ask_for_dtypes(timeout)
        try:
            return send(self._pack(columns, batch_dims, dtypes), timeout)
        except InvalidArgument:
            # Another writer may have fixed the columns since, or the table been made anew.
            if self._ask_for_dtypes(timeout) == dtypes:
                raise
        return send(self._pack(columns, batch_dims, self._dtypes), timeout)

    def _pack(self, columns: Mapping[Any, Any], dims: int, dtypes: dict[str, DType]) -> _core.Batch:
        try:
            return pack(columns, dims, dtypes)
        except InvalidArgument as error:
            message = f"table {quote(self.name)}: {error}; nothing was written"
            raise InvalidArgument(message) from None

    def _ask_for_dtypes(self, timeout: float | None) -> dict[str, DType]:
        columns = self._table.status(timeout)["columns"]
        self._dtypes = {column["name"]: dtype_named(column["dtype"]) for column in columns}
        return self._dtypes
