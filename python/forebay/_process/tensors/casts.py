"""Casts on a device, with the checks that `Buffers` makes on the host."""

from typing import Any

import numpy as np

from forebay._arrays import Array, DType
from forebay._checks import quote
from forebay._process.tensors.kinds import Kind, dtype_of
from forebay._process.tensors.stage import Stage
from forebay.errors import InvalidArgument


def checked_cast(
    kind: Kind, stage: Stage, value: Any, name: str, dtype: DType, what: str, rows: Any = None
) -> Any:
    """May share the value's memory. A value that is lost raises when the stage is flushed.

    If there are `rows`, only the envs that they mark are checked.
    """
    given = dtype_of(value, name)
    value = kind.take(value)
    if given == dtype:
        return value
    cast = kind.copy(value, dtype)
    if np.can_cast(given, dtype):
        return cast
    if dtype.kind in "biu":
        wide = np.dtype(np.float64)
        lost = kind.copy(cast, wide) != kind.copy(value, wide)
    else:
        lost = kind.functions.isinf(cast) & ~kind.functions.isinf(value)
    if rows is not None:
        lost = lost & rows.reshape(-1, *[1] * (lost.ndim - 1))

    def check(is_lost: Array) -> None:
        if is_lost:
            raise InvalidArgument(
                f"{what}: column {quote(name)} is {dtype}, which cannot hold some of the {given} "
                "values"
            )

    stage.send(lost.any(), name, check)
    return cast
