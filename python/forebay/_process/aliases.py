"""Catches a same-step env whose final observation is the buffer that its reset wrote into."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from forebay._checks import quote
from forebay._process.layouts import Layout, leaves, paths
from forebay._process.tensors.entries import Entry
from forebay._process.tensors.kinds import is_tensor
from forebay.errors import InvalidArgument


def check_finals_are_copies(
    layout: Layout, observations: Any, info: Entry, keys: tuple[str, ...], ended: Iterable[int]
) -> None:
    """One shared part proves nothing: it may be one that no reset changes, such as a map."""
    if (found := info.final_observation(keys)) is None:
        return
    key, final = found
    places = paths(layout)
    pairs = [(final.at(places[name]), part) for name, part in leaves(layout, observations, "")]
    rows = ended if any(entry.is_by_env for entry, _ in pairs) else [0]
    for env in rows:
        if all(_is_shared(entry, part, env) for entry, part in pairs):
            raise InvalidArgument(
                f"the final observation, {quote(key)} in the env's info, is the same memory as the "
                "observation that the step returned, which is the next episode's first. Copy it "
                "before the reset, with clone() or copy()"
            )


def _is_shared(final: Entry, part: Any, env: int) -> bool:
    if (place := _place_of(part)) is None:
        return False
    if final.is_by_env:
        return _place_of(final.value[env]) == _place_of(part[env, ...])
    return _place_of(final.value) == place


def _place_of(array: Any) -> tuple[Any, ...] | None:
    """None for what no reset can write into, such as a JAX array or NumPy's view of one."""
    if is_tensor(array):
        return array.device, array.data_ptr(), array.shape, array.stride()
    if isinstance(array, np.ndarray) and array.flags.writeable:
        return array.ctypes.data, array.shape, array.strides
    return None
