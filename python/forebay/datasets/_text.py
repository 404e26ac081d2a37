"""Keeps text in a table as its UTF-8 bytes, padded with zeros, under a name that says so."""

import numpy as np

from forebay._arrays import Array
from forebay.datasets._frames import Frames

SUFFIX = "/utf8"


def packed(text: Array, width: int) -> Array:
    return text.astype(f"S{width}")[..., None].view(np.uint8)


def with_text(frames: Frames) -> Frames:
    """Turns the packed columns into arrays of byte strings again."""
    result = {}
    for name, values in frames.items():
        if name.endswith(SUFFIX) and values.dtype == np.uint8 and values.ndim > 1:
            text = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
            result[name.removesuffix(SUFFIX)] = text
        else:
            result[name] = values
    return result
