"""The options that say what a sample is made of."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from forebay._columns import path
from forebay.errors import InvalidArgument

Normalize = Literal["table", "batch"]
Columns = Sequence[str | tuple[str, ...]]


def column_paths(columns: Columns | None, what: str = "columns") -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        raise InvalidArgument(f"{what} must be a list of names, not {columns!r}")
    return [path(column) for column in columns]


def wanted_columns(columns: Columns | None) -> list[str]:
    """On the wire, none stands for all."""
    return [] if columns is None else column_paths(columns) or ["sample/key"]


def draw_options(
    *, columns: Columns | None = None, future: Columns | None = None, **options: Any
) -> dict[str, Any]:
    """The fields of the wire API's `DrawOptions`, without those that have their defaults."""
    if callable(options.get("beta")):
        raise InvalidArgument("beta must be a number here; only samples takes a function")
    given = {name: value for name, value in options.items() if value is not None}
    if columns is not None:
        given["columns"] = wanted_columns(columns)
    if future is not None:
        given["future"] = column_paths(future, "future")
    return given
