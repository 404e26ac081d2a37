"""Keys and priorities as users pass them, from any library and device."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay._arrays import to_numpy, type_text
from forebay.errors import InvalidArgument


def key_array(keys: Any) -> NDArray[np.int64]:
    array = to_numpy(keys, "keys")
    if array.size > 0 and array.dtype.kind not in "iu":
        raise InvalidArgument(f"keys must be integers, not {type_text(array.dtype, array.shape)}")
    if array.size > 0 and array.dtype.itemsize < 8:
        raise InvalidArgument(
            f"keys have 64 bits, and these were cut to {array.dtype}, as JAX does to every array "
            'that goes through it; pass "sample/key" as the sample has it, outside jit'
        )
    return array.astype(np.int64, order="C", copy=False)


def priority_array(priorities: Any, *shapes: tuple[int, ...]) -> NDArray[np.float64]:
    """Flattened. It has the first shape, perhaps with a last axis of 1, or one of the others."""
    array = to_numpy(priorities, "priorities")
    single = array.size == 1 == math.prod(shapes[0])
    if not single and array.shape not in (*shapes, *((*shape, 1) for shape in shapes)):
        raise InvalidArgument(
            f"priorities must have the shape {type_text('', shapes[0])}, not "
            f"{type_text('', array.shape)}"
        )
    return array.astype(np.float64, order="C", copy=False).reshape(-1)
