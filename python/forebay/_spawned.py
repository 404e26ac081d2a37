"""The workers that this process has spawned, for callers who have lost their handles."""

import threading
import weakref

from forebay._workers import Workers
from forebay.errors import Error, Timeout

_lock = threading.Lock()
# To the daemon's address and the collector's name, oldest first. Their clients keep them alive.
_spawned: weakref.WeakKeyDictionary[Workers, tuple[str, str]] = weakref.WeakKeyDictionary()


def remember(workers: Workers, address: str, collector: str) -> None:
    with _lock:
        _spawned[workers] = address, collector


def running(address: str, collector: str) -> list[Workers]:
    with _lock:
        known = [workers for workers, owner in _spawned.items() if owner == (address, collector)]
    return [workers for workers in known if not _has_ended(workers)]


def _has_ended(workers: Workers) -> bool:
    if workers._closed:
        return True
    try:
        workers.wait(0)
    except Error as error:
        return not isinstance(error, Timeout)
    return True
