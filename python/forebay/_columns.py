"""Between nested values and columns, whose names are paths such as "observation/pixels"."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from forebay import _core
from forebay._arrays import Array, DType, convert, to_numpy, type_text
from forebay._checks import quote, text
from forebay._gpu import Lent, Loans
from forebay.errors import InvalidArgument

# By column. With None, values are left as they come.
KnownDTypes: TypeAlias = Mapping[str, DType | None]

_REWARD = np.dtype(np.float32)


def flatten(
    nested: Mapping[Any, Any], is_branch: Callable[[str], bool] = lambda name: False
) -> dict[str, Any]:
    """Mappings always nest. A tuple does if `is_branch` says so of its name, or else is a leaf."""
    if not isinstance(nested, Mapping):
        raise InvalidArgument(f"expected a dict from names to arrays, not {type(nested).__name__}")
    columns: dict[str, Any] = {}
    for key, value in nested.items():
        _add(columns, path(key), value, is_branch)
    return columns


# A closure that called itself would be a cycle, and hold the arrays until the next collection.
def _add(columns: dict[str, Any], name: str, value: Any, is_branch: Callable[[str], bool]) -> None:
    if isinstance(value, tuple) and is_branch(name):
        value = dict(enumerate(value))
    if type(value) is not np.ndarray and isinstance(value, Mapping):
        for key, part in value.items():
            _add(columns, f"{name}/{path(key)}", part, is_branch)
    elif name in columns:
        raise InvalidArgument(f"column {quote(name)} is given twice")
    else:
        columns[name] = value


def path(key: object) -> str:
    """Also takes TensorDict's nested keys, such as ("next", "reward")."""
    return "/".join(map(path, key)) if isinstance(key, tuple) else str(key)


def pack(nested: Mapping[Any, Any], batch_dims: int) -> _core.Batch:
    """Borrows the arrays that are contiguous and on the host, and copies the others."""
    return split(nested, batch_dims, None, None)[0]


def split(
    nested: Mapping[Any, Any], batch_dims: int, known: KnownDTypes | None, loans: Loans | None
) -> tuple[_core.Batch, _core.Batch | None]:
    """As `pack`, to the `known` dtypes. What `loans` takes stays on its GPU, in a second batch."""
    dtypes = known or {}
    columns = flatten(nested, lambda name: any(other.startswith(f"{name}/") for other in dtypes))
    arrays: dict[str, Any] = {}
    lent: dict[str, Lent] = {}
    for name, value in columns.items():
        text(name, "a column's name")
        # The daemon casts the flags and the ids.
        dtype = dtypes.get(name)
        if loans is not None and type(value) is not np.ndarray and name != "sample/key":
            there = loans.take(value, None if _core.has_fixed_type(name) else dtype)
            if there is not None:
                arrays[name] = lent[name] = there
                continue
        array = to_numpy(value, name)
        if name == "next/reward" and known is not None and dtypes.get(name, _REWARD) is not None:
            array = convert(array, _REWARD, name, widen_bools=True)
        elif dtype is not None and dtype is not array.dtype and not _core.has_fixed_type(name):
            array = convert(array, dtype, name)
        arrays[name] = array
    shape, per_slice = _batch_shape(arrays, batch_dims)
    on_gpu = None
    if loans is not None and lent:
        addresses = [arrays.pop(name).address for name in lent]
        described = _described(lent, batch_dims)
        on_gpu = _core.Batch.view_on_gpu(shape, described, addresses, per_slice, loans.device)
    contiguous = list(map(np.ascontiguousarray, arrays.values()))
    return _core.Batch.borrow(shape, _described(arrays, batch_dims), contiguous, per_slice), on_gpu


def _described(
    arrays: Mapping[str, Array | Lent], batch_dims: int
) -> list[tuple[str, str, tuple[int, ...]]]:
    return [
        (name, _name_of(array.dtype), array.shape[batch_dims:]) for name, array in arrays.items()
    ]


# dtype.name is slow enough to show in a write of one row.
_NAMES: dict[DType, str] = {}


def _name_of(dtype: DType) -> str:
    return _NAMES.get(dtype) or _NAMES.setdefault(dtype, dtype.name)


def _batch_shape(
    arrays: Mapping[str, Array | Lent], batch_dims: int
) -> tuple[tuple[int, ...], list[str]]:
    """Also gives the columns that have one value for each slice of a sample."""
    first = next((name for name, array in arrays.items() if array.ndim >= batch_dims), None)
    shape: tuple[int, ...] = () if first is None else arrays[first].shape[:batch_dims]
    per_slice = []
    for name, array in arrays.items():
        if array.ndim < batch_dims:
            if _core.is_per_slice(name, array.shape, shape):
                per_slice.append(name)
                continue
            problem = f"has fewer axes than batch_dims={batch_dims}"
        elif array.shape[:batch_dims] != shape:
            problem = f"does not begin with {type_text('', shape)}, as {quote(first)} does"
        else:
            continue
        raise InvalidArgument(
            f"column {quote(name)} is {type_text(array.dtype, array.shape)}, which {problem}"
        )
    return shape, per_slice
