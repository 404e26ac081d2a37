"""Turns values as users pass them into NumPy arrays of the dtypes that columns have."""

import reprlib
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.ma import is_masked
from numpy.typing import NDArray

from forebay._checks import quote
from forebay.errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        dtype: DType = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def type_text(dtype: object, shape: tuple[int, ...] | list[int]) -> str:
    """Such as "float32[2,3]", as the daemon's errors have it."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def to_numpy(value: Any, column: str) -> Array:
    """Copies nothing where the value is an array on the host."""
    try:
        array = value if type(value) is np.ndarray else _as_array(value)
        if array.dtype in _PLAIN:
            return array
        if array.dtype.kind == "O":
            array = _as_array(array.tolist())
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InvalidArgument(f"column {quote(column)} is not an array: {error}") from None
    if _kind(array.dtype) is None:
        raise InvalidArgument(
            f"column {quote(column)} holds {reprlib.repr(value)}, of dtype {array.dtype}; only "
            "bools, integers and floats of up to 64 bits can be stored"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def to_tensor(array: Array) -> Any:
    """Shares the array's memory."""
    import torch

    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def convert(array: Array, dtype: DType, column: str, *, widen_bools: bool = False) -> Array:
    """Casts within a kind, or from integers to floats, and refuses values that would not fit."""
    if array.dtype == dtype:
        return array
    kinds = _kind(array.dtype), _kind(dtype)
    if array.size == 0 or (widen_bools and kinds[0] == "bool"):
        return array.astype(dtype)
    if kinds == ("integer", "integer"):
        limits = np.iinfo(dtype)
        for extreme in int(array.min()), int(array.max()):
            if not limits.min <= extreme <= limits.max:
                raise _does_not_fit(column, dtype, extreme)
        return array.astype(dtype)
    if kinds in (("integer", "float"), ("float", "float")):
        with np.errstate(over="ignore"):
            cast = array.astype(dtype)
        if np.isinf(cast).any() and (lost := np.isinf(cast) & np.isfinite(array)).any():
            raise _does_not_fit(column, dtype, array[lost].flat[0])
        return cast
    raise InvalidArgument(
        f"column {quote(column)} is {dtype}, and values of {array.dtype} are not converted to that"
    )


def _does_not_fit(column: str, dtype: DType, value: object) -> InvalidArgument:
    return InvalidArgument(f"column {quote(column)} is {dtype}, which cannot hold {value}")


_PLAIN = frozenset(map(np.dtype, "?bBhHiIlLefd"))
_KINDS = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


def _kind(dtype: DType) -> str | None:
    if dtype.kind == "V":
        return "float" if dtype.name == "bfloat16" else None
    # Not long doubles, nor the 8-bit floats of ml_dtypes.
    if dtype.kind == "f" and dtype.itemsize not in (2, 4, 8):
        return None
    return _KINDS.get(dtype.kind)


def _as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype is torch.bfloat16:
            return _as_array(value.detach().view(torch.int16)).view(dtype_named("bfloat16"))
        try:
            array: Array = value.numpy()
        except (RuntimeError, TypeError):
            # It needs gradients, or is on a GPU. Trying first is faster than asking.
            array = value.numpy(force=True)
        return array
    if is_masked(value):
        raise ValueError("it has masked values; fill them first")
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):
        # Such as a list of tensors that need gradients.
        if not isinstance(value, list | tuple):
            raise
        return np.stack([_as_array(item) for item in value])
