"""Each agent's reward and flags, and who acts next."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from forebay._arrays import Array, to_numpy
from forebay._checks import quote
from forebay._process.agents.groups import Agent, Group
from forebay._process.agents.observations import ALIVE
from forebay._process.buffers import Buffers, Column
from forebay._process.envs import SCALARS
from forebay._process.rewards import LARGEST_REWARD, as_flags, as_rewards
from forebay.errors import InvalidArgument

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

    def __init__(self, groups: list[Group], turn_based: list[Any]) -> None:
        """`turn_based` has, for each env, the AEC env whose single moves are its steps, or None."""
        self._groups, self._turn_based = groups, turn_based
        envs = len(turn_based)
        agents = [agent for group in groups for agent in group.agents]
        self._slots = {agent: slot for slot, agent in enumerate(agents)}
        # For each env, the agents that are given an action in its next step.
        self.acting: list[list[Agent]] = [[] for _ in range(envs)]
        self._arrays = [np.zeros((envs, len(agents)), dtype) for dtype in _DTYPES.values()]
        self._rewards, self._terminated, self._truncated, self._alive, self._acted = self._arrays
        # Those of the living agents whose next action counts.
        self._due = np.zeros_like(self._alive)
        self.columns: list[Column] = [
            (name.format(group.name), dtype, (len(group.agents), 1))
            for group in groups
            for name, dtype in _DTYPES.items()
        ]
        self._alive_copies: list[tuple[Array, Array]] = []
        self._copies: list[tuple[Array, Array]] = []

    def show_alive_in(self, observations: Buffers) -> None:
        self._alive_copies = self._pairs(observations, f"observation/{ALIVE}/{{}}", self._due)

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
        self._acted[:] = self._due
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
            number = reward if type(reward) in SCALARS else _number(reward, "reward", agent)
            if abs(number) > LARGEST_REWARD:
                _checked(as_rewards, float(number), "reward", agent)
            row[self._slot_of(agent)] = number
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
        elif self._turn_based[env] is not None:
            self._set_due(env)

    def has_terminated(self, env: int, agent: Agent) -> bool:
        return bool(self._terminated[env, self._slots[agent]])

    def store(self, outcome: Buffers) -> None:
        """Fills the agents' columns, and the envs' own reward and flags in `outcome`."""
        for target, source in self._copies:
            target[:] = source
        for target, source in self._alive_copies:
            target[:] = source
        rewards, terminations, truncations = outcome.arrays.values()
        rewards.reshape(-1)[:] = as_rewards(np.add.reduce(self._rewards, axis=1, dtype=np.float64))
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
        self._set_due(env)

    def _set_due(self, env: int) -> None:
        self._due[env] = self._alive[env]
        if (game := self._turn_based[env]) is not None and self.acting[env]:
            self._due[env] = False
            self._due[env, self._slot_of(game.agent_selection)] = True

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
    if type(flag) in (bool, np.bool_):
        return bool(flag)
    return bool(_checked(as_flags, _number(flag, key, agent), key, agent))


def _checked(cast: Callable[[Any, str], Array], number: Any, key: str, agent: Agent) -> Array:
    try:
        return cast(number, key)
    except InvalidArgument as error:
        raise InvalidArgument(f"the agent {quote(agent)}: {error}") from None


def _missing(key: str, agent: Agent) -> InvalidArgument:
    return InvalidArgument(f"the env's step gave no {quote(key)} for {quote(agent)}, which acted")


def _number(value: Any, key: str, agent: Agent) -> Any:
    try:
        return to_numpy(value, key).item()
    except (InvalidArgument, ValueError):
        raise InvalidArgument(
            f"the {quote(key)} of {quote(agent)} must be one number, not {reprlib.repr(value)}"
        ) from None
