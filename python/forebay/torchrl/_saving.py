"""A table's frames in a state_dict."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from forebay._arrays import type_text
from forebay._batch import Batch
from forebay._checks import quote
from forebay._table import Table
from forebay.errors import InvalidArgument
from forebay.torchrl._layout import stored


def contents_of(table: Table) -> dict[str, Any]:
    """The values as they are stored, and the casts that give them their meaning."""
    batches = table.scan(cast=False, device="cpu")
    return {
        "frames": [Batch(batch).torch() for batch in batches],
        "casts": _casts(table.status()),
    }


def check_fit(table: Table, contents: Mapping[str, Any]) -> None:
    """Comes before the table is cleared, so that a refusal loses nothing."""
    if problem := _misfit(table.status(), contents):
        raise InvalidArgument(f"table {quote(table.name)} {problem}; it was left as it was")


def _misfit(status: Mapping[str, Any], contents: Mapping[str, Any]) -> str | None:
    count = sum(len(columns["sample/key"]) for columns in contents["frames"])
    if count > (capacity := status["options"]["capacity"]):
        return f"holds at most {capacity} frames, and the state has {count}"
    if count and contents["casts"] != (casts := _casts(status)):
        return f"has the DTypeCasts {casts}, and the state's table had {contents['casts']}"
    own = {it["name"]: type_text(it["dtype"], it["shape"]) for it in status["columns"]}
    if not count or not own:
        return None
    saved = {
        name: type_text(str(rows.dtype).removeprefix("torch."), rows.shape[1:])
        for name, rows in stored(contents["frames"][0]).items()
    }
    if own == saved:
        return None
    name = min(own.items() ^ saved.items())[0]
    here, there = own.get(name, "nothing"), saved.get(name, "nothing")
    return f"has {here} as {quote(name)}, and the state {there}"


def _casts(status: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [it["dtype_cast"] for it in status["options"]["transforms"] if it["dtype_cast"]]


@contextmanager
def without_rate_limit(table: Table) -> Iterator[None]:
    """Restored frames have been sampled already, so no sampler is owed for them."""
    status = table.status()
    if status["samples_per_insert"] is None:
        yield
        return
    table.set_rate_limit(None)
    try:
        yield
    finally:
        table.set_rate_limit(status["samples_per_insert"], status["tolerance"])
