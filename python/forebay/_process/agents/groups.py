"""Sorts an env's agents into groups, whose values are stacked."""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from forebay._checks import quote
from forebay._process.spaces import buffers_for
from forebay.errors import InvalidArgument

Agent: TypeAlias = Hashable


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents whose spaces have the same parts, shapes and dtypes. Their bounds may differ."""

    name: str
    agents: Sequence[Agent]
    observation_spaces: Sequence[Any]
    action_spaces: Sequence[Any]


def groups_of(env: Any) -> list[Group]:
    """By the prefix of names such as "red_0", as TorchRL groups them."""
    agents = list(getattr(env, "possible_agents", ()))
    if not agents or len(set(agents)) < len(agents):
        raise InvalidArgument(
            "a PettingZoo env's possible_agents must list every agent once, since each has a fixed "
            f"place in the columns; this env's is {agents if agents else 'missing or empty'}"
        )
    by_prefix: dict[tuple[str, bool], list[Agent]] = {}
    for agent in agents:
        if "/" in str(agent):
            raise InvalidArgument(f'the agent {quote(agent)} has "/" in its name; rename it')
        numbered = re.fullmatch(r"(.+)_-?\d+", str(agent))
        prefix = numbered[1] if numbered else str(agent)
        by_prefix.setdefault((prefix, bool(numbered)), []).append(agent)

    groups: dict[str, Group] = {}
    for (prefix, _), members in by_prefix.items():
        for group in _split_if_unequal(env, prefix, members):
            if (other := groups.setdefault(group.name, group)) is not group:
                raise InvalidArgument(
                    f"the agents {quote(other.agents[0])} and {quote(group.agents[0])} are of "
                    f"different groups, which would both be named {quote(group.name)}; rename one"
                )
    return list(groups.values())


def _split_if_unequal(env: Any, name: str, agents: list[Agent]) -> list[Group]:
    observations = [env.observation_space(agent) for agent in agents]
    actions = [env.action_space(agent) for agent in agents]
    if _can_stack(observations, f"observation/{name}") and _can_stack(actions, f"action/{name}"):
        return [Group(name, agents, observations, actions)]
    return [
        Group(str(agent), [agent], [observation], [action])
        for agent, observation, action in zip(agents, observations, actions, strict=True)
    ]


def _can_stack(spaces: list[Any], column: str) -> bool:
    for space in spaces:
        # This raises for a space that no column can hold.
        buffers_for(space, column, 1)
    return all(_form_of(space) == _form_of(spaces[0]) for space in spaces)


def _form_of(space: Any) -> Any:
    from gymnasium import spaces

    if isinstance(space, Mapping):
        return {key: _form_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [_form_of(part) for part in space.spaces]
    return type(space), space.shape, space.dtype


def stack(members: Sequence[Any]) -> Any:
    """One space with a leading agent axis, in which each agent keeps its own bounds."""
    from gymnasium import spaces

    first = members[0]
    if isinstance(first, Mapping):
        return spaces.Dict([(key, stack([space[key] for space in members])) for key in first])
    if isinstance(first, spaces.Tuple):
        return spaces.Tuple([stack(parts) for parts in zip(*members, strict=True)])
    if isinstance(first, spaces.MultiBinary):
        return spaces.MultiBinary([len(members), *first.shape])

    def stacked(attribute: str) -> Any:
        return np.stack([getattr(space, attribute) for space in members])

    if isinstance(first, spaces.Discrete):
        return spaces.MultiDiscrete(stacked("n"), np.int64, start=stacked("start"))
    if isinstance(first, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(stacked("nvec"), first.dtype, start=stacked("start"))
    return spaces.Box(stacked("low"), stacked("high"), dtype=first.dtype)
