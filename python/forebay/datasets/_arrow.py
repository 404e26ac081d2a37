"""Between Arrow's columns and NumPy's."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forebay._arrays import Array, dtype_named
from forebay._checks import quote
from forebay.datasets._frames import is_under
from forebay.errors import InvalidArgument

# Parquet has no bfloat16. float32 holds each such value, and other programs can read it.
_BFLOAT16 = {b"forebay.dtype": b"bfloat16"}
_LISTS = (
    pa.FixedSizeListType,
    pa.ListType,
    pa.LargeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def to_arrow(name: str, array: Array) -> tuple[pa.Field, pa.Array]:
    """A list for each axis, since pandas would lose a shape that only metadata held."""
    is_bfloat16 = array.dtype.name == "bfloat16"
    values = pa.array((array.astype(np.float32) if is_bfloat16 else array).reshape(-1))
    for axis in range(array.ndim - 1, 0, -1):
        if array.shape[axis]:
            values = pa.FixedSizeListArray.from_arrays(values, array.shape[axis])
        else:
            # Arrow cannot read a fixed size of 0 back.
            offsets = np.zeros(math.prod(array.shape[:axis]) + 1, np.int32)
            values = pa.ListArray.from_arrays(offsets, values)
    return pa.field(name, values.type, metadata=_BFLOAT16 if is_bfloat16 else None), values


def from_arrow(
    field: pa.Field, values: pa.Array, first_row: int, null_is_nan: bool, drop: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """Yields the column, or each part of a struct, with its name."""
    name = field.name
    if is_under(name, drop):
        return
    if pa.types.is_struct(values.type):
        _refuse_nulls(name, values, [len(values)], first_row)
        for part, part_values in zip(values.type, values.flatten(), strict=True):
            part = part.with_name(f"{name}/{part.name}")
            yield from from_arrow(part, part_values, first_row, null_is_nan, drop)
        return
    array = _array_of(name, values, first_row, null_is_nan)
    is_marked = (field.metadata or {}).items() >= _BFLOAT16.items()
    # The mark outlives an edit of the values. A cast would change the bits of a NaN.
    if is_marked and array.dtype == np.float32 and not (array.view(np.uint32) & 0xFFFF).any():
        array = (array.view(np.uint32) >> 16).astype(np.uint16).view(dtype_named("bfloat16"))
    yield name, array


def _array_of(name: str, values: pa.Array, first_row: int, null_is_nan: bool) -> Array:
    shape = [len(values)]
    tensor = values.type if isinstance(values.type, pa.FixedShapeTensorType) else None
    while True:
        if isinstance(values.type, pa.BaseExtensionType):
            values = values.storage
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if not (null_is_nan and pa.types.is_floating(values.type)):
            _refuse_nulls(name, values, shape, first_row)
        if not isinstance(values.type, _LISTS) or pa.types.is_map(values.type):
            break
        lengths = pc.list_value_length(values).to_numpy()
        length = int(lengths[0]) if len(lengths) else 0
        if len(others := np.flatnonzero(lengths != length)):
            raise InvalidArgument(
                f"column {quote(name)} has a list of {lengths[others[0]]} values in row "
                f"{first_row + others[0] // math.prod(shape[1:])}, and one of {length} in row "
                f"{first_row}; pad them to one length, or leave it out with drop={[name]}"
            )
        shape.append(length)
        values = values.flatten()
    array: Array = values.to_numpy(zero_copy_only=False)
    if tensor is None:
        return array.reshape(shape)
    # pyarrow writes some permutations inverted, so the file does not show which is meant.
    if tensor.permutation and tensor.permutation != sorted(tensor.permutation):
        raise InvalidArgument(
            f"column {quote(name)} has tensors with permuted axes; save them in C order, with "
            "numpy.ascontiguousarray"
        )
    return array.reshape(shape[0], *tensor.shape)


def _refuse_nulls(name: str, values: pa.Array, shape: list[int], first_row: int) -> None:
    if values.null_count:
        row = first_row + pc.index(values.is_null(), True).as_py() // math.prod(shape[1:])
        raise InvalidArgument(
            f"column {quote(name)} has a null in row {row}; fill the nulls, or leave it out with "
            f"drop={[name]}"
        )
