"""What both exports do with a table's stored values."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from forebay._arrays import Array
from forebay._checks import quote
from forebay._transforms import scales_of
from forebay.datasets._frames import UNCAST, Frames


def scales_to_undo(status: Mapping[str, Any], floats: Collection[str] = ()) -> dict[str, float]:
    """By column, what its writes were divided by. Pixels stay, unless they are in `floats`."""
    transforms = status["options"]["transforms"]
    casts = [it["dtype_cast"] for it in transforms if it["dtype_cast"]]
    # A write takes these as they are.
    pixels = {
        it["column"] for it in casts if it["orig_dtype"] == "uint8" and "float" in it["dtype"]
    }
    pixels = (pixels | {f"next/{name}" for name in pixels}) - set(floats)
    scales = scales_of(transforms, with_orig_dtype=True)
    return {name: scale for name, scale in scales.items() if name not in pixels}


def as_written(stored: Mapping[str, Array], scales: Mapping[str, float]) -> Frames:
    """Values that mean the same in any table, and that their own stores as before."""
    frames = dict(stored)
    for name in frames.keys() & scales.keys():
        # Wide enough for the division to give back every bit.
        dtype = np.float32 if frames[name].itemsize <= 2 else np.float64
        frames[name] = (frames[name].astype(np.float64) * scales[name]).astype(dtype)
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
