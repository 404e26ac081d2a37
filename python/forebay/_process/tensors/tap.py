"""As wrapper_tap.py, for a tensor env. It compares on the device, and sends only the verdicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from forebay._process.tensors.entries import Entry
from forebay._process.tensors.kinds import Kind, is_jax_array, is_tensor
from forebay._process.tensors.stage import Fetched, Stage
from forebay._process.wrapper_tap import unchanged_final_observation


class TensorTap(VectorWrapper[Any, Any, Any, Any, Any]):
    """The innermost wrapper."""

    def __init__(self, env: Any, final_keys: tuple[str, ...], suspects: list[str]) -> None:
        super().__init__(env)
        # Of the env's own latest info.
        self.keys: set[Any] = set()
        self._final_keys = final_keys
        self._suspects = suspects if final_keys else []
        self._changes_observations = False
        # The parts of the env's own latest observations and final ones, each with a copy.
        self._observations: list[tuple[Any, Any]] = []
        self._finals: list[tuple[Any, Any]] = []
        self._observations_differ: list[Fetched] = []
        self._finals_differ: list[Fetched] = []

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        info = Entry(result[4], (), self.num_envs)
        self.keys = set(info.names)
        if self._suspects:
            if not self._changes_observations:
                self._observations = [(part, _snapshot(part)) for part in _parts(result[0])]
            self._finals = [(part, _snapshot(part)) for part in self._final_parts(info)]
        return result

    def compare(self, kind: Kind, stage: Stage, observations: Any, info: Entry) -> None:
        """Takes the latest step's results as they left the wrappers."""
        if not self._suspects:
            return
        if not self._changes_observations:
            differences = _differences(kind, _parts(observations), self._observations)
            self._observations_differ = [stage.borrow(d, "observation") for d in differences]
        finals = self._final_parts(info)
        originals = [part for part, _ in self._finals]
        # Equal values alone prove nothing: clipping, for one, leaves most values as they are.
        are_passed_on = all(map(_is_same_memory, finals, originals))
        differences = _differences(kind, finals, self._finals) if are_passed_on else [True]
        self._finals_differ = [stage.borrow(d, "observation") for d in differences]

    def check(self, any_ended: bool) -> None:
        """Call it once the stage has been flushed."""
        if not self._suspects:
            return
        self._changes_observations |= any(d.array for d in self._observations_differ)
        if self._changes_observations and any_ended and self._finals:
            if not any(differs.array for differs in self._finals_differ):
                raise unchanged_final_observation(self._suspects)
            self._suspects, self._observations, self._finals = [], [], []

    def _final_parts(self, info: Entry) -> list[Any]:
        found = info.final_observation(self._final_keys)
        return [] if found is None else _parts(found[1].value)


def _parts(value: Any) -> list[Any]:
    """Only its arrays of numbers, since a wrapper may drop a part that no column could hold."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value.keys(), key=str)]
    elif is_tensor(value) or is_jax_array(value):
        return [value]
    elif isinstance(value, np.ndarray):
        if value.dtype != object:
            return [value] if value.dtype.kind in "biufV" else []
    elif not isinstance(value, tuple | list):
        return []
    return [part for item in value for part in _parts(item)]


def _snapshot(part: Any) -> Any:
    """A JAX array cannot be changed in place."""
    if is_jax_array(part):
        return part
    return part.detach().clone() if is_tensor(part) else part.copy()


def _differences(kind: Kind, parts: list[Any], before: list[tuple[Any, Any]]) -> list[Any]:
    """Bools, on the host or the device, of which any is true if a part has changed."""
    if [tuple(part.shape) for part in parts] != [tuple(part.shape) for part, _ in before]:
        return [True]
    pairs = [
        (kind.take(part), kind.take(copy))
        for part, (_, copy) in zip(parts, before, strict=True)
        if part is not copy
    ]
    # NaN equals NaN.
    return [((new != old) & ((new == new) | (old == old))).any() for new, old in pairs]


def _is_same_memory(part: Any, original: Any) -> bool:
    if is_tensor(part) and is_tensor(original):
        return bool(part.untyped_storage().data_ptr() == original.untyped_storage().data_ptr())
    if isinstance(part, np.ndarray) and isinstance(original, np.ndarray):
        return bool(np.may_share_memory(part, original))
    return part is original
