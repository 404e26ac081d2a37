"""Gives a worker the Gymnasium ids that its parent knew, from `gym.register` or from an import."""

import contextlib
import importlib
import pickle
from collections.abc import Callable
from typing import Any

from forebay._process.imports import when_imported


def inherit_ids(specs: dict[str, bytes]) -> None:
    """`specs` has each id's pickled EnvSpec.

    A spec is loaded only when its id is looked up, since loading it can import a whole simulator.
    """

    def install(gymnasium: Any) -> None:
        # An id that this process registers from here on is newer than the parent's.
        before = dict(gymnasium.registry)

        def inheriting(find: Callable[[str], Any]) -> Callable[[str], Any]:
            def find_inherited(env_id: str) -> Any:
                name = str(env_id).rpartition(":")[2]
                for known in specs:
                    is_meant = name in (known, known.rpartition("-v")[0])
                    if is_meant and gymnasium.registry.get(known) is before.get(known):
                        gymnasium.registry[known] = _load(specs[known])
                return find(env_id)

            return find_inherited

        # `make` and `make_vec` both look ids up with `_find_spec`.
        registration = gymnasium.envs.registration
        registration._find_spec = inheriting(registration._find_spec)
        gymnasium.spec = inheriting(gymnasium.spec)

    if specs:
        when_imported("gymnasium", install)


def _load(pickled: bytes) -> Any:
    spec = pickle.loads(pickled)
    if isinstance(spec.entry_point, str):
        # The package may register the id as it is imported, which must not replace the parent's
        # spec later. Gymnasium reports a failed import itself.
        with contextlib.suppress(ImportError):
            importlib.import_module(spec.entry_point.partition(":")[0])
    return spec
