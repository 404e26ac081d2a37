"""Records the options of each AtariVectorEnv, which itself keeps none of those about lives."""

import functools
import weakref
from typing import Any

from forebay._process.imports import when_imported

_options: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def record() -> None:
    """Call it before the env is made. It imports neither ALE nor Gymnasium."""
    when_imported("ale_py.vector_env", _record_in)


def of(env: Any) -> dict[str, Any]:
    """Its keyword arguments, defaults included."""
    return _options[env]


def _record_in(module: Any) -> None:
    initialize = module.AtariVectorEnv.__init__

    @functools.wraps(initialize)
    def recording(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        _options[self] = initialize.__kwdefaults__ | options

    module.AtariVectorEnv.__init__ = recording
