"""Attributes that an unpickled handle gets on its first use."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class on_first_use(Generic[Value]):
    """As `functools.cached_property`, which has no lock since Python 3.12.

    Threads that share a handle must get the same one, since it says whose episodes are whose. A
    handle that is connected from the start assigns the attribute, and never comes here.
    """

    def __init__(self, make: Callable[[Any], Value]) -> None:
        self._make = make

    def __get__(self, handle: Any, owner: type | None = None) -> Value:
        if handle is None:
            return self  # type: ignore[return-value]
        attributes: dict[str, Any] = vars(handle)
        with attributes.setdefault("_first_use_lock", threading.RLock()):
            if self._make.__name__ not in attributes:
                attributes[self._make.__name__] = self._make(handle)
        value: Value = attributes[self._make.__name__]
        return value
