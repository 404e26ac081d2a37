"""Casts that a table or a collector applies on the way out, and undoes on the way in."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from forebay._checks import real, text
from forebay._columns import path
from forebay.errors import InvalidArgument


@dataclass(frozen=True, init=False)
class DeviceCast:
    """Puts samples and batches on `device`, unless a call names another.

    Writes count as coming from `orig_device`, which a table with `device="auto"` then takes. Both
    name this process's hardware.
    """

    __module__ = "forebay"
    device: str
    orig_device: str | None

    def __init__(self, device: object, orig_device: object = None) -> None:
        object.__setattr__(self, "device", str(device))
        object.__setattr__(self, "orig_device", None if orig_device is None else str(orig_device))

    @property
    def _options(self) -> dict[str, Any]:
        return {"device_cast": vars(self)}


@dataclass(frozen=True, init=False)
class DTypeCast:
    """Casts a column, and its "next/" twin, to `dtype` on the way out, multiplied by `scale`.

    With `orig_dtype`, values on the way in are divided by `scale` and cast to that, and refused if
    they do not fit. If that is an integer type and `dtype` a float, integers such as an env's raw
    pixels are stored unscaled. A dtype is a name, or NumPy's, torch's or JAX's.
    """

    __module__ = "forebay"
    column: str
    dtype: str
    orig_dtype: str | None
    scale: float

    def __init__(
        self,
        column: str | tuple[str, ...],
        dtype: object,
        orig_dtype: object = None,
        scale: float = 1,
    ) -> None:
        name = path(column) if isinstance(column, tuple) else column
        object.__setattr__(self, "column", text(name, "column"))
        object.__setattr__(self, "dtype", _dtype_name(dtype, "dtype"))
        orig = None if orig_dtype is None else _dtype_name(orig_dtype, "orig_dtype")
        object.__setattr__(self, "orig_dtype", orig)
        object.__setattr__(self, "scale", real(scale, "scale"))

    @property
    def _options(self) -> dict[str, Any]:
        return {"dtype_cast": vars(self)}


Transform: TypeAlias = DeviceCast | DTypeCast


def cast_columns(transforms: Iterable[Mapping[str, Any]], with_orig_dtype: bool) -> set[str]:
    """The columns of such casts, given the transforms as a table's status has them."""
    casts = (transform["dtype_cast"] for transform in transforms)
    columns = {
        cast["column"] for cast in casts if cast and bool(cast["orig_dtype"]) == with_orig_dtype
    }
    return columns | {f"next/{column}" for column in columns}


def scales_of(transforms: Iterable[Mapping[str, Any]], with_orig_dtype: bool) -> dict[str, float]:
    """By column, the product of the scales of such casts, where it is not 1."""
    scales: dict[str, float] = {}
    for cast in (transform["dtype_cast"] for transform in transforms):
        if cast and bool(cast["orig_dtype"]) == with_orig_dtype:
            for name in cast["column"], f"next/{cast['column']}":
                scales[name] = scales.get(name, 1) * cast["scale"]
    return {name: scale for name, scale in scales.items() if scale != 1}


def _dtype_name(dtype: Any, what: str) -> str:
    if isinstance(dtype, str):
        return text(dtype, what)
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        if dtype is not None:
            return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        pass
    raise InvalidArgument(f"{what} must be a dtype or its name, not {reprlib.repr(dtype)}")
