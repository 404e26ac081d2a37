"""Sees what a same-step vector env gives beneath its wrappers."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from forebay._arrays import to_numpy
from forebay._process.buffers import are_equal
from forebay._process.layouts import layout_of_value, leaves
from forebay._process.vector_infos import pick
from forebay.errors import InvalidArgument

# Only a copy shows a change in place, and copying can take far longer than a step. One is made on
# each step that ends an episode and, since clipping may leave those alone, once in this many steps.
_COPY_PERIOD = 32


class WrapperTap(VectorWrapper[Any, Any, Any, Any, Any]):
    """The innermost wrapper.

    It tells the keys that the wrappers add to `info` from those of the reset, and catches wrappers
    that change observations but pass the final ones on unchanged.
    """

    def __init__(self, env: Any, final_keys: tuple[str, ...], suspects: list[str]) -> None:
        """`suspects` names the wrappers that may change observations."""
        super().__init__(env)
        # Of the env's own latest info.
        self.keys: set[Any] = set()
        self._final_keys = final_keys
        self._suspects = suspects if final_keys else []
        self._changes_observations = False
        self._steps = 0
        # The env's own latest observations, and on some steps copies of their parts.
        self._observations: Any = None
        self._copies: list[Any] | None = None
        # By env, its final observation's parts and copies of them.
        self._finals: dict[int, list[tuple[Any, Any]]] = {}

    def step(self, actions: Any) -> Any:
        result = observations, _, terminated, truncated, info = self.env.step(actions)
        self.keys = set(info if isinstance(info, dict) else (key for own in info for key in own))
        if self._suspects:
            ended = np.flatnonzero(_array(terminated) + _array(truncated)).tolist()
            self._observations, self._copies = observations, None
            if not self._changes_observations and (ended or self._steps % _COPY_PERIOD == 0):
                self._copies = list(map(_copy, _parts(observations)))
            self._steps += 1
            self._finals = {}
            for env in ended:
                own = pick(info, env, self.num_envs, self._final_keys)
                final = next((own[key] for key in self._final_keys if key in own), ())
                self._finals[env] = [(part, _copy(part)) for part in _parts(final)]
        return result

    def compare(self, observations: Any) -> None:
        """`observations` are the latest step's, as they left the wrappers."""
        if not self._suspects or self._changes_observations:
            return
        if self._copies is not None:
            self._changes_observations = not _equal(_parts(observations), self._copies)
        elif observations is not self._observations:
            self._changes_observations = not _equal(
                _parts(observations), _parts(self._observations)
            )

    def check_final(self, env: int, final: Any) -> None:
        """`final` is the env's final observation, as it left the wrappers."""
        if not self._changes_observations or not self._finals.get(env):
            return
        parts = _parts(final)
        originals, copies = zip(*self._finals[env], strict=True)
        # Equal values alone prove nothing: clipping, for one, leaves most values as they are.
        if _equal(parts, list(copies)) and all(map(_is_same_memory, parts, originals)):
            raise unchanged_final_observation(self._suspects)
        self._suspects, self._finals = [], {}


def unchanged_final_observation(suspects: list[str]) -> InvalidArgument:
    return InvalidArgument(
        f"{' or '.join(suspects)} changes the vector env's observations, but not the final "
        "observation in its info, which would be stored as it is. Change that alike, or wrap each "
        "env instead"
    )


def _parts(value: Any) -> list[Any]:
    return [part for _, part in leaves(layout_of_value(value, ""), value, "an observation")]


def _array(part: Any) -> Any:
    """A wrapper may drop a part that no column could hold, such as text."""
    try:
        return to_numpy(part, "observation")
    except InvalidArgument:
        return np.zeros(0)


def _copy(part: Any) -> Any:
    return _array(part).copy()


def _equal(parts: list[Any], others: list[Any]) -> bool:
    return len(parts) == len(others) and all(
        part is other or are_equal(_array(part), _array(other))
        for part, other in zip(parts, others, strict=True)
    )


def _is_same_memory(part: Any, original: Any) -> bool:
    return part is original or bool(
        np.may_share_memory(to_numpy(part, "observation"), to_numpy(original, "observation"))
    )
