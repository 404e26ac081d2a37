"""What both exports do with a table's stored values."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay._arrays import Array
from forebay._checks import quote
from forebay._transforms import scales_of
from forebay.datasets._frames import UNCAST, Frames


def scales_to_undo(status: Mapping[str, Any]) -> dict[str, float]:
    """By column, what its writes were divided by: 1 for floats that were only made integers."""
    transforms = status["options"]["transforms"]
    whole = {
        name: 1.0
        for cast in (it["dtype_cast"] for it in transforms if it["dtype_cast"])
        if "int" in (cast["orig_dtype"] or "") and "float" in cast["dtype"]
        for name in (cast["column"], f"next/{cast['column']}")
    }
    scales = whole | scales_of(transforms, with_orig_dtype=True)
    return {it["name"]: scales[it["name"]] for it in status["columns"] if it["name"] in scales}


def pixel_columns(status: Mapping[str, Any]) -> set[str]:
    return {it["name"] for it in status["columns"] if it["dtype"] == "uint8"}


def as_written(stored: Mapping[str, Array], scales: Mapping[str, float]) -> Frames:
    """Values that mean the same in any table, and that their own stores as before."""
    frames = dict(stored)
    for name in frames.keys() & scales.keys():
        values, scale = frames[name], scales[name]
        # Wide enough for the division to give back every bit.
        is_exact = values.dtype == np.float32 and abs(math.frexp(scale)[0]) == 0.5
        dtype = np.float32 if values.itemsize <= 2 or is_exact else np.float64
        frames[name] = (values.astype(np.float64) * scale).astype(dtype)
    if UNCAST in frames:
        frames[UNCAST] = np.zeros_like(frames[UNCAST])
    return frames


def warn_of_losses(before: Mapping[str, Any], saved: int) -> None:
    """`before` is the table's status from just before its frames were listed."""
    if saved < before["size"]:
        warnings.warn(
            f"{before['size'] - saved} of the {before['size']} frames in table "
            f"{quote(before['name'])} left it before they were saved; pause its writers to get all",
            stacklevel=3,
        )
