"""Between TensorDicts and a table's columns."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, TensorDictBase, is_leaf_nontensor
from torch import Tensor

from forebay._arrays import Array
from forebay._columns import path
from forebay.errors import InvalidArgument

# Ends the name of a column that holds a non-tensor entry. Not pickle, which would let whoever
# writes to the table run code in its readers.
_JSON = ".json"
# These belong to one draw or one loss, and not to the frame.
_NOT_STORED = ("index", "priority_weight", "td_error")
_WITH_AN_AXIS = ("next/reward", "next/done", "next/terminated", "next/truncated")


def columns_of(frames: TensorDictBase, non_tensor_bytes: int) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for key, value in frames.items(True, True, is_leaf=is_leaf_nontensor):
        name = path(key)
        if tuple(name.split("/")) != (key if isinstance(key, tuple) else (key,)):
            raise InvalidArgument(f'"/" nests columns, so rename the entry {key!r}')
        if name.endswith(_JSON):
            raise InvalidArgument(f"{_JSON} marks non-tensor columns, so rename {key!r}")
        if name in _WITH_AN_AXIS and value.ndim == 1:
            raise InvalidArgument(
                f"samples give {key!r} a last axis of 1, as TorchRL's envs do, and it has none; "
                "write it with unsqueeze(-1), so that your sums broadcast as you expect"
            )
        if not isinstance(value, Tensor):
            columns[name + _JSON] = _encoded(value.tolist(), key, non_tensor_bytes)
        elif name not in _NOT_STORED:
            columns[name] = value
    # TorchRL's trainers mark the end of each batch as truncated but not done. The ids show that
    # the episode goes on, and a table would end it there.
    if columns.keys() >= {"collector/traj_ids", "next/truncated", "next/done"}:
        truncated = columns["next/truncated"]
        columns["next/truncated"] = truncated.logical_and(columns["next/done"].view_as(truncated))
    return columns


def stored(columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: rows for name, rows in columns.items() if not name.startswith("sample/")}


def nested(columns: Mapping[str, Tensor], count: int, device: Any) -> TensorDictBase:
    entries = {
        tuple(name.removesuffix(_JSON).split("/")): _decoded(rows) if name.endswith(_JSON) else rows
        for name, rows in columns.items()
    }
    # Torch has only one host device.
    return TensorDict(entries, [count], device="cpu" if str(device).startswith("cpu") else device)


def joined_slices(slices: Mapping[str, Tensor], length: int) -> dict[str, Tensor]:
    """End to end, with the flags by which TorchRL's losses and recurrent modules part them."""
    columns = {
        name: rows.repeat_interleave(length) if rows.ndim == 1 else rows.flatten(0, 1)
        for name, rows in slices.items()
    }
    device = next(iter(stored(columns).values())).device
    for name in "next/truncated", "next/done":
        if name not in columns:
            rows = len(columns["sample/key"])
            columns[name] = torch.zeros(rows, 1, dtype=torch.bool, device=device)
    if "next/terminated" not in columns:
        # Without it, TorchRL would take the end of a slice for a termination.
        columns["next/terminated"] = columns["next/done"].bool() & ~columns["next/truncated"].bool()
    for name, step in ("is_init", 0), ("next/truncated", length - 1), ("next/done", length - 1):
        if name in columns:
            columns[name][step::length] = True
    return columns


def _encoded(values: list[Any], key: object, width: int) -> Array:
    texts = []
    for value in values:
        try:
            text = json.dumps(value, ensure_ascii=False).encode()
            survives = json.loads(text) == value
        except (TypeError, ValueError):
            survives = False
        if not survives:
            raise InvalidArgument(
                f"the entry {key!r} holds {reprlib.repr(value)}, which is neither a tensor nor "
                f"plain JSON; convert it, or write data.exclude({key!r})"
            )
        if len(text) > width:
            raise InvalidArgument(
                f"the entry {key!r} takes {len(text)} bytes, and non_tensor_bytes is {width}"
            )
        texts.append(text)
    return np.array(texts, f"S{width}").view(np.uint8).reshape(len(texts), width)


def _decoded(rows: Tensor) -> Any:
    values = [json.loads(row.tobytes().rstrip(b"\0")) for row in rows.cpu().numpy()]
    return NonTensorStack(*map(NonTensorData, values))
