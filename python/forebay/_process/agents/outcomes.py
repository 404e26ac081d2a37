"""Each agent's reward and flags, and who acts next."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._checks import quote
from forebay._process.agents.groups import Agent, Group
from forebay._process.agents.observations import ALIVE
from forebay._process.buffers import Buffers, Column
from forebay.errors import InvalidArgument

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_DTYPES = {
    "next/agents/{}/reward": "float32",
    "next/agents/{}/terminated": "bool",
    "next/agents/{}/truncated": "bool",
    "next/agents/{}/alive": "bool",
    "agents/{}/alive": "bool",
}


class Outcomes:
    """Follows the agents of all envs through a step: `begin_step`, `record` for each, `store`.

    An agent's slot is its place among the agents of all groups, laid end to end.
    """

    def __init__(self, groups: list[Group], envs: int) -> None:
        self._groups = groups
        agents = [agent for group in groups for agent in group.agents]
        self._slots = {agent: slot for slot, agent in enumerate(agents)}
        # For each env, the agents that act in its next step.
        self.acting: list[list[Agent]] = [[] for _ in range(envs)]
        self._arrays = [np.zeros((envs, len(agents)), dtype) for dtype in _DTYPES.values()]
        self._rewards, self._terminated, self._truncated, self._alive, self._acted = self._arrays
        self.columns: list[Column] = [
            (name.format(group.name), dtype, (len(group.agents), 1))
            for group in groups
            for name, dtype in _DTYPES.items()
        ]
        self._alive_copies: list[tuple[Array, Array]] = []
        self._copies: list[tuple[Array, Array]] = []

    def show_alive_in(self, observations: Buffers) -> None:
        self._alive_copies = self._pairs(observations, f"observation/{ALIVE}/{{}}", self._alive)

    def store_in(self, stored: Buffers) -> None:
        """`stored` has `columns`."""
        self._copies = [
            pair
            for name, array in zip(_DTYPES, self._arrays, strict=True)
            for pair in self._pairs(stored, name, array)
        ]

    def begin_episode(self, env: int, agents: Sequence[Agent]) -> None:
        if not agents:
            raise InvalidArgument("the env has no agents after its reset")
        self._set_acting(env, agents)
        for target, source in self._alive_copies:
            target[env] = source[env]

    def begin_step(self) -> None:
        self._acted[:] = self._alive
        self._rewards.fill(0)
        self._terminated.fill(False)
        self._truncated.fill(False)

    def record(
        self,
        env: int,
        agents: Sequence[Agent],
        rewards: Mapping[Agent, Any],
        terminations: Mapping[Agent, Any],
        truncations: Mapping[Agent, Any],
    ) -> None:
        """`agents` are the env's after its step."""
        acted = self.acting[env]
        row = self._rewards[env]
        # An agent may be rewarded as it joins, or after its death.
        for agent, reward in rewards.items():
            is_plain = type(reward) in _NUMBERS
            row[self._slot_of(agent)] = reward if is_plain else _number(reward, "reward", agent)
        ended = []
        for agent in acted:
            if agent not in rewards:
                raise _missing("reward", agent)
            if terminations.get(agent) is False and truncations.get(agent) is False:
                continue
            terminated = _flag(terminations, "terminated", agent)
            truncated = _flag(truncations, "truncated", agent)
            if terminated or truncated:
                ended.append(agent)
                self._terminated[env, self._slots[agent]] = terminated
                self._truncated[env, self._slots[agent]] = truncated
        if ended or agents != acted:
            self._set_acting(env, _next_agents(acted, ended, agents))

    def has_terminated(self, env: int, agent: Agent) -> bool:
        return bool(self._terminated[env, self._slots[agent]])

    def store(self, outcome: Buffers) -> None:
        """Fills the agents' columns, and the envs' own reward and flags in `outcome`."""
        for target, source in self._copies:
            target[:] = source
        for target, source in self._alive_copies:
            target[:] = source
        rewards, terminations, truncations = outcome.arrays.values()
        rewards.reshape(-1)[:] = np.add.reduce(self._rewards, axis=1, dtype=np.float64)
        terminations.fill(False)
        truncations.fill(False)
        for env, acting in enumerate(self.acting):
            if not acting:
                (truncations if self._truncated[env].any() else terminations)[env] = True

    def _set_acting(self, env: int, agents: Sequence[Agent]) -> None:
        # A copy, since an env removes agents from its own list.
        self.acting[env] = list(agents)
        self._alive[env] = False
        self._alive[env, [self._slot_of(agent) for agent in agents]] = True

    def _slot_of(self, agent: Agent) -> int:
        slot = self._slots.get(agent)
        if slot is None:
            raise InvalidArgument(
                f"the env has an agent {quote(agent)}, which is not among its possible_agents"
            )
        return slot

    def _pairs(self, buffers: Buffers, name: str, array: Array) -> list[tuple[Array, Array]]:
        """Each group's column, and its part of `array`."""
        pairs = []
        for group in self._groups:
            first = self._slots[group.agents[0]]
            part = array[:, first : first + len(group.agents), None]
            pairs.append((buffers.arrays[name.format(group.name)], part))
        return pairs


def _next_agents(acted: list[Agent], ended: list[Agent], listed: Sequence[Agent]) -> list[Agent]:
    staying, gone = set(listed), set(ended)
    # Many envs leave their list as it is when the episode ends.
    if len(gone) == len(set(acted)) and staying <= gone:
        return []
    for agent in acted:
        if agent in gone and agent in staying:
            raise InvalidArgument(
                f"the agent {quote(agent)} was terminated or truncated, but is still in the env's "
                "agents. Remove it in that step; it may come back in a later one"
            )
        if agent not in gone and agent not in staying:
            raise InvalidArgument(
                f"the agent {quote(agent)} left the env's agents, but was neither terminated nor "
                "truncated"
            )
    return list(listed)


def _flag(flags: Mapping[Agent, Any], key: str, agent: Agent) -> bool:
    if agent not in flags:
        raise _missing(key, agent)
    flag = flags[agent]
    return bool(flag if type(flag) in _NUMBERS else _number(flag, key, agent))


def _missing(key: str, agent: Agent) -> InvalidArgument:
    return InvalidArgument(f"the env's step gave no {quote(key)} for {quote(agent)}, which acted")


def _number(value: Any, key: str, agent: Agent) -> Any:
    try:
        return to_numpy(value, key).item()
    except (InvalidArgument, ValueError):
        raise InvalidArgument(
            f"the {quote(key)} of {quote(agent)} must be one number, not {reprlib.repr(value)}"
        ) from None
