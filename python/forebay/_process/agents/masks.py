"""The agents' action masks, in the form that the worker loop draws random actions from."""

import dataclasses
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._checks import quote
from forebay._process.agents.groups import Agent, Group
from forebay._process.buffers import Buffers
from forebay._process.infos import MASK
from forebay.errors import InvalidArgument


@dataclasses.dataclass(frozen=True)
class _Part:
    """Where one agent's mask for one part of its action goes."""

    column: str
    start: int
    choices: int
    is_multi_binary: bool


class AgentMasks:
    """A column for each discrete action column: its agents' choices, joined end to end."""

    def __init__(self, groups: list[Group], envs: int) -> None:
        self._envs = envs
        self._buffers: Buffers | None = None
        self._sizes: dict[str, int] = {}
        # By agent, its action space's structure, with a _Part for each discrete leaf.
        self._parts = {
            agent: self._lay_out(space, f"{MASK}/{group.name}")
            for group in groups
            for agent, space in zip(group.agents, group.action_spaces, strict=True)
        }

    def read(
        self,
        acting: Sequence[Sequence[Agent]],
        observations: Sequence[Mapping[Agent, Any]],
        infos: Sequence[Mapping[Agent, Any]],
    ) -> Buffers | None:
        """None until an agent has had a mask. An agent without one may take any action."""
        found = [
            (env, agent, mask)
            for env, agents in enumerate(acting)
            for agent in agents
            if (mask := _mask_in(observations[env][agent], infos[env].get(agent))) is not None
        ]
        if self._buffers is None:
            if not found or not self._sizes:
                return None
            columns = [(name, "bool", (size,)) for name, size in self._sizes.items()]
            self._buffers = Buffers(self._envs, columns)
        arrays = self._buffers.arrays
        for array in arrays.values():
            array.fill(True)
        for env, agent, mask in found:
            try:
                for part, legal in _match(self._parts[agent], mask):
                    arrays[part.column][env, part.start : part.start + part.choices] = legal
            except InvalidArgument as error:
                raise InvalidArgument(
                    f"the {quote(MASK)} of {quote(agent)}, which random actions keep to: {error}"
                ) from None
        return self._buffers

    def _lay_out(self, space: Any, column: str) -> Any:
        from gymnasium import spaces

        if isinstance(space, Mapping):
            return {key: self._lay_out(part, f"{column}/{key}") for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return [self._lay_out(part, f"{column}/{i}") for i, part in enumerate(space.spaces)]
        if isinstance(space, spaces.Discrete):
            choices = int(space.n)
        elif isinstance(space, spaces.MultiDiscrete):
            choices = int(space.nvec.sum())
        elif isinstance(space, spaces.MultiBinary):
            choices = 2 * int(np.prod(space.shape))
        else:
            return None
        start = self._sizes.get(column, 0)
        self._sizes[column] = start + choices
        return _Part(column, start, choices, isinstance(space, spaces.MultiBinary))


def _mask_in(observation: Any, info: Any) -> Any:
    for holder in observation, info:
        if type(holder) is not np.ndarray and isinstance(holder, Mapping) and MASK in holder:
            return holder[MASK]
    return None


def _match(parts: Any, mask: Any) -> Iterator[tuple[_Part, Array]]:
    """Each part that the mask covers, and which of its choices are legal."""
    if mask is None:
        return
    if isinstance(parts, _Part):
        yield parts, _legal_choices(parts, _joined(mask))
    elif isinstance(parts, dict) and isinstance(mask, Mapping) and mask.keys() <= parts.keys():
        for key, own in mask.items():
            yield from _match(parts[key], own)
    elif isinstance(parts, list) and isinstance(mask, tuple | list) and len(mask) == len(parts):
        for part, own in zip(parts, mask, strict=True):
            yield from _match(part, own)
    else:
        raise InvalidArgument(
            f"{reprlib.repr(mask)} matches no discrete part of the action; nest it as the action "
            "is nested, or give it another name"
        )


def _joined(mask: Any) -> Array:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_joined(part) for part in mask])
    return to_numpy(mask, MASK).ravel()


def _legal_choices(part: _Part, values: Array) -> Array:
    # Gymnasium's form, in which 0 and 1 force an element's value and 2 allows either.
    forces = part.is_multi_binary and 2 * values.size == part.choices
    if not forces and values.size != part.choices:
        raise InvalidArgument(f"it has {values.size} values for {part.choices} choices")
    wrong = (values != 0) & (values != 1)
    if forces:
        wrong &= values != 2
    # A mask that is added to logits has 0 for a legal action, and would be read backwards.
    if wrong.any():
        raise InvalidArgument(
            f"it holds {values[wrong][0]}, but must have 1 for a legal action and 0 for an illegal"
        )
    return np.stack([values != 1, values != 0], axis=1).ravel() if forces else values
