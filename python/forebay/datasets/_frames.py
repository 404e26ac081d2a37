"""What all imports and exports do with columns of frames."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from tqdm import tqdm

from forebay._arrays import Array, DType
from forebay.errors import InvalidArgument

Frames: TypeAlias = dict[str, Array]
Transform: TypeAlias = Callable[[Frames], Mapping[Any, Any]]

KEY = "sample/key"
PREVIOUS_KEY = "sample/previous_key"
FIRST = "sample/first"
PRIORITY = "sample/priority"
UNCAST = "sample/uncast"
IDS = "collector/traj_ids"
REWARD = "next/reward"
TERMINATED = "next/terminated"
TRUNCATED = "next/truncated"
DONE = "next/done"

_BATCH_BYTES = 4 * 2**20


def rows_per_batch(frame_bytes: int) -> int:
    return max(1, _BATCH_BYTES // max(frame_bytes, 16))


def progress_bar(label: str, frames: int) -> Any:
    """Shows nothing unless standard error is a terminal."""
    return tqdm(desc=label, total=frames, unit=" frames", unit_scale=True, disable=None)


def is_under(name: str, prefixes: Iterable[str]) -> bool:
    return any(name == prefix or name.startswith(f"{prefix}/") for prefix in prefixes)


def names_to_drop(drop: Sequence[str]) -> list[str]:
    if isinstance(drop, str):
        raise InvalidArgument(f"drop must be a list of names, such as [{drop!r}]")
    return list(drop)


def without(columns: Mapping[str, Any], prefixes: Sequence[str]) -> dict[str, Any]:
    return {name: column for name, column in columns.items() if not is_under(name, prefixes)}


def is_exact_as(array: Array, dtype: DType) -> bool:
    """Whether a cast to `dtype` keeps every value."""
    if array.dtype == dtype:
        return True
    with np.errstate(all="ignore"):
        back = array.astype(dtype).astype(array.dtype)
        return bool(((back == array) | (array != array)).all())
