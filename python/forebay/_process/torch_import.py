"""Acts on torch without importing it, since a worker may never need it."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_torch_is_imported(action: Callable[[Any], None]) -> None:
    """Calls `action` with torch now, or as soon as an env or policy function has imported it."""
    if "torch" in sys.modules:
        action(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _ImportHook(action))


class _ImportHook(importlib.abc.MetaPathFinder):
    def __init__(self, action: Callable[[Any], None]) -> None:
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            self._action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
