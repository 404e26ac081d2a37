"""Seeds the global generators of `random`, NumPy and torch."""

import importlib.abc
import importlib.util
import os
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np


def seed_libraries(seed: int) -> None:
    """Each process that is forked later, such as an AsyncVectorEnv's, gets seeds of its own."""
    sequence = for_child = np.random.SeedSequence(seed)
    _seed_from(sequence)

    def before_fork() -> None:
        nonlocal for_child
        [for_child] = sequence.spawn(1)

    def in_child() -> None:
        nonlocal sequence
        sequence = for_child
        _seed_from(sequence)

    os.register_at_fork(before=before_fork, after_in_child=in_child)


def seed_spaces(env: Any, seed: int) -> None:
    """For wrappers that sample them. The env's own generator has the stream of `seed` itself."""
    for offset, space in enumerate((env.action_space, env.observation_space), start=1):
        if hasattr(space, "seed"):
            space.seed(seed + (offset << 31))


def _seed_from(sequence: np.random.SeedSequence) -> None:
    # All three are Mersenne Twisters, which one seed could set to the same stream.
    for_random, for_numpy, for_torch = map(int, sequence.generate_state(3))
    random.seed(for_random)
    np.random.seed(for_numpy)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(for_torch)
    else:
        sys.meta_path.insert(0, _TorchSeeder(for_torch))


class _TorchSeeder(importlib.abc.MetaPathFinder):
    """Seeds torch as soon as it is imported, which an env or policy function may do itself."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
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

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            module.manual_seed(self._seed)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
