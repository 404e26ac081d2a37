"""Memory that both Python and the worker loop can see."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from forebay import _core
from forebay._arrays import Array, DType, convert, to_numpy, type_text
from forebay._checks import quote
from forebay._process.layouts import Layout, leaves
from forebay.errors import InvalidArgument

# A name, a dtype's name and the shape of one frame.
Column: TypeAlias = tuple[str, str, Sequence[int]]
# One env, or ALL.
Rows: TypeAlias = int | slice
ALL = slice(None)


def cast_exactly(array: Array, dtype: DType) -> Array | None:
    """None if the cast would change a value, as it would 0.5 for integers, or 2 for bools."""
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    return cast if (cast == array).all() else None


def whole_numbers(value: Any, name: str) -> Array:
    """Actions that are whole floats, as `Bernoulli.sample()` gives them, become integers."""
    array = to_numpy(value, name)
    if array.dtype.kind not in "fV":
        return array
    reals = array.astype(np.float64)
    wrong = (reals != np.rint(reals)) | (np.abs(reals) > 2**53)
    if wrong.any():
        raise InvalidArgument(
            f"the policy's action: column {quote(name)} takes whole numbers, not {reals[wrong][0]}"
        )
    return reals.astype(np.int64)


def are_equal(first: Array, second: Array) -> bool:
    """NaN equals NaN. Allowing for that is many times slower, so it comes second."""
    return np.array_equal(first, second) or (
        first.dtype.kind == "f" and np.array_equal(first, second, equal_nan=True)
    )


def check_shape(
    shape: Sequence[int], name: str, wanted: tuple[int, ...], what: str, is_batch: bool = True
) -> None:
    if shape != wanted:
        raise InvalidArgument(
            f"{what}: column {quote(name)} must have the shape {type_text('', wanted)}"
            f"{', with the envs first' if is_batch else ''}, not {type_text('', list(shape))}"
        )


def fitted(
    value: Any,
    name: str,
    dtype: DType,
    shape: tuple[int, ...],
    what: str,
    *,
    is_batch: bool = False,
    casts_exact_values: bool = False,
) -> Array:
    """The value as the column `name` holds it. Nothing is broadcast, and no value is lost."""
    try:
        array = to_numpy(value, name)
        if array.shape == shape:
            if casts_exact_values and dtype.kind in "biu":
                exact = cast_exactly(array, dtype)
                array = array if exact is None else exact
            array = convert(array, dtype, name, widen_bools=True)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None
    check_shape(array.shape, name, shape, what, is_batch)
    return array


class Buffers:
    """An array for each column, with a leading env axis."""

    def __init__(self, envs: int, columns: Sequence[Column], layout: Layout = ()) -> None:
        self.envs = envs
        self.layout = layout
        # Whether a column of integers or bools takes any value that it holds exactly, such as 1.0.
        self.casts_exact_values = False
        self.names = [name for name, _, _ in columns]
        self.batch = _core.Batch.zeros([envs], columns)
        self.arrays = {name: self.batch.numpy(name) for name in self.names}
        self._frame_shapes = {name: tuple(shape) for name, _, shape in columns}

    @classmethod
    def like(
        cls, envs: int, values: Iterable[tuple[str, Any]], env_axes: int, layout: Layout = ()
    ) -> "Buffers":
        """For values such as these, which begin with `env_axes` axes that are no frame's."""
        arrays = [(name, to_numpy(value, name)) for name, value in values]
        return cls(envs, [(name, a.dtype.name, a.shape[env_axes:]) for name, a in arrays], layout)

    def writing_to(self, arrays: dict[str, Array]) -> "Buffers":
        """Buffers with the same checks, whose writes go to `arrays`. They have no use for C++."""
        other = copy.copy(self)
        other.arrays = arrays
        return other

    def put(self, rows: Rows, value: Any, what: str) -> None:
        """Copies a value that is nested as the layout is. `what` names it in errors."""
        if isinstance(self.layout, str):
            self.put_column(self.layout, rows, value, what)
        else:
            for name, leaf in leaves(self.layout, value, what):
                self.put_column(name, rows, leaf, what)

    def writer(self, what: str) -> Callable[[int, Any], None]:
        """As `put` for one env, with the usual case worked out beforehand."""
        column = self.layout
        if not isinstance(column, str):
            return lambda rows, value: self.put(rows, value, what)
        target = self.arrays[column]
        dtype, shape = target.dtype, target.shape[1:]

        def write(rows: int, value: Any) -> None:
            if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape:
                target[rows] = value
            else:
                self.put_column(column, rows, value, what)

        return write

    def put_column(self, name: str, rows: Rows, value: Any, what: str) -> None:
        target = self.arrays[name]
        shape = self._frame_shapes[name]
        if not isinstance(rows, int):
            shape = (self.envs, *shape)
        if type(value) is not np.ndarray or value.dtype != target.dtype or value.shape != shape:
            value = fitted(
                value,
                name,
                target.dtype,
                shape,
                what,
                is_batch=not isinstance(rows, int),
                casts_exact_values=self.casts_exact_values,
            )
        target[rows] = value
