"""What all methods of `Table` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from forebay import _core
from forebay._lazy import on_first_use
from forebay._writes import Writes

if TYPE_CHECKING:
    from forebay._client import Client


class TableHandle:
    """Without `table`, as after unpickling, it finds the table on its first use."""

    def __init__(self, client: Client, name: str, table: _core.Table | None = None) -> None:
        # It may own the daemon.
        self._client = client
        self._name = name
        self._has_skipped_waiting = False
        if table is not None:
            vars(self)["_table"] = table

    @on_first_use
    def _table(self) -> _core.Table:
        return self._client._client.table(self._name, None)

    @on_first_use
    def _writes(self) -> Writes:
        return Writes(self._table)

    def __del__(self) -> None:
        """Sees the writes that did not wait into the table, while the client is still there."""
        if self._has_skipped_waiting:
            self._table.await_writes_at_end()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._client, self._name)

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Table({self.name!r}, address={self._client.address!r})"
