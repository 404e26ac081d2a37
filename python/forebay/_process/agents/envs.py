"""PettingZoo's parallel envs, as the worker loop steps them."""

import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from forebay._arrays import Array
from forebay._checks import quote
from forebay._process.agents.groups import Agent, groups_of, stack
from forebay._process.agents.infos import AgentInfos
from forebay._process.agents.masks import AgentMasks
from forebay._process.agents.observations import (
    agent_writers,
    observation_space,
    state_space_of,
    state_writer,
)
from forebay._process.agents.outcomes import Outcomes
from forebay._process.buffers import Buffers
from forebay._process.env_kinds import layers_of
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.envs import SeparateEnvs
from forebay._process.infos import FOR_POLICY
from forebay._process.layouts import Layout, build
from forebay._process.params import Setter, setters_of
from forebay._process.spaces import dtypes_of
from forebay.errors import InvalidArgument

_RESET = ("observations", "infos")
_STEP = ("observations", "rewards", "terminations", "truncations", "infos")
_TURN_BASED = "turn_based_aec_to_parallel_wrapper"


class AgentEnvs(SeparateEnvs):
    """Envs that are stepped one after another. A frame is one step of all of an env's agents."""

    def __init__(self, envs: list[Any], seed_of: Callable[[int], int], options: EnvOptions) -> None:
        self._take_envs(envs, seed_of)
        _check(options)
        groups = groups_of(envs[0])
        for index, env in enumerate(envs):
            _seed_spaces(env, seed_of(index))
        # The state's columns are known only after a reset, which the first episode then uses.
        self._early_reset = envs[0].reset(seed=seed_of(0))
        state_space = state_space_of(envs[0])
        actions = {group.name: stack(group.action_spaces) for group in groups}
        super().__init__(observation_space(groups, state_space), actions, len(envs), options)

        self._observers = {
            agent: writer
            for group in groups
            for agent, writer in zip(
                group.agents, agent_writers(self.observations, group), strict=True
            )
        }
        self._observe_state = (
            None if state_space is None else state_writer(self.observations, state_space)
        )
        self._action_places: dict[Agent, tuple[Layout, int]] = {}
        assert isinstance(self.actions.layout, dict)
        for group in groups:
            # A stack of Discrete spaces has lost their dtype.
            self._action_dtypes |= dtypes_of(group.action_spaces[0], f"action/{group.name}")
            for position, agent in enumerate(group.agents):
                self._action_places[agent] = self.actions.layout[group.name], position
        self._outcomes = Outcomes(groups, list(map(_turn_based_env_in, envs)))
        self._outcomes.show_alive_in(self.observations)
        self._agent_masks = AgentMasks(groups, len(envs))
        # An agent's mask is checked before the worker loop sees it.
        self.mask_is_required = True
        self._stored_infos = AgentInfos(groups, options.info_keys, len(envs), "a step's info")
        self._infos_for_policy = AgentInfos(groups, options.info_keys, len(envs), FOR_POLICY)
        self._param_setters = [setter for env in envs for setter in _setters_of(env)]
        self._stored: Buffers | None = None
        # By env, from its latest step or reset.
        self._present: list[Collection[Agent]] = [() for _ in envs]
        self._latest_observations: list[Mapping[Agent, Any]] = [{} for _ in envs]
        self._latest_infos: list[Mapping[Agent, Any]] = [{} for _ in envs]

    @property
    def infos(self) -> Buffers | None:
        return self._stored

    def reset(self, which: list[int], abandon: bool) -> None:
        for index in which:
            env, seed = self._envs[index], self._seeds.pop(index, None)
            if index == 0 and self._early_reset is not None:
                result, self._early_reset = self._early_reset, None
            else:
                result = env.reset() if seed is None else env.reset(seed=seed)
            observations, infos = _unpack(result, "reset", _RESET)
            self._outcomes.begin_episode(index, env.agents)
            self._observe(index, self._outcomes.acting[index], observations, infos)

    def step(self) -> dict[int, float]:
        outcomes = self._outcomes
        columns = {name: self._action_for_env(name) for name in self.actions.names}
        outcomes.begin_step()
        for index, env in enumerate(self._envs):
            acted = outcomes.acting[index]
            result = env.step({agent: self._action_of(agent, index, columns) for agent in acted})
            observations, *outcome, infos = _unpack(result, "step", _STEP)
            outcomes.record(index, env.agents, *outcome)
            acting = outcomes.acting[index]
            present = acted if acting is acted else dict.fromkeys([*acted, *acting])
            self._observe(index, present, observations, infos)
            if self._options.info_keys:
                self._stored_infos.record(index, present, infos)
        self._store()
        return {}

    def policy_info(self) -> dict[str, Any]:
        if self._options.info_keys:
            for index, infos in enumerate(self._latest_infos):
                self._infos_for_policy.record(index, self._present[index], infos)
        return self._infos_for_policy.nested()

    def action_mask(self) -> Buffers | None:
        return self._agent_masks.read(
            self._outcomes.acting, self._latest_observations, self._latest_infos
        )

    def _before_new_params(self) -> None:
        # The first episode must begin under these numbers too.
        self._early_reset = None

    def _action_of(self, agent: Agent, env: int, columns: dict[str, Array]) -> Any:
        layout, position = self._action_places[agent]
        if type(layout) is str:
            return columns[layout][env, position]
        return build(layout, lambda name: columns[name][env, position])

    def _observe(
        self,
        env: int,
        present: Collection[Agent],
        observations: Mapping[Agent, Any],
        infos: Mapping[Agent, Any],
    ) -> None:
        """`present` are the agents that have just acted, or that act next."""
        observers = self._observers
        for agent in present:
            observation = observations.get(agent)
            if observation is None and not self._may_lack_observation(env, agent):
                raise InvalidArgument(f'the env gave no "observation" for {quote(agent)}')
            observers[agent](env, observation)
        if len(present) < len(observers):
            for agent in observers.keys() - present:
                observers[agent](env, None)
        if self._observe_state is not None:
            self._observe_state(env, self._envs[env].state())
        self._present[env] = present
        self._latest_observations[env], self._latest_infos[env] = observations, infos

    def _may_lack_observation(self, env: int, agent: Agent) -> bool:
        """Nothing is bootstrapped from the final observation of an agent that has terminated."""
        return agent not in self._outcomes.acting[env] and self._outcomes.has_terminated(env, agent)

    def _store(self) -> None:
        if self._stored is None:
            columns = self._outcomes.columns + self._stored_infos.columns()
            self._stored = Buffers(len(self._envs), columns)
            self._outcomes.store_in(self._stored)
        self._outcomes.store(self.outcome)
        if self._options.info_keys:
            self._stored_infos.store(self._stored)


def _check(options: EnvOptions) -> None:
    if options.autoreset not in (None, "disabled") or options.final_observation != AUTO:
        raise InvalidArgument(
            "a PettingZoo env waits for its reset and returns its final observations, so leave "
            "autoreset and final_observation out"
        )


def _setters_of(env: Any) -> list[Setter]:
    """PettingZoo's converters do not forward `set_params` to the turn-based env within."""
    within = getattr(layers_of(env)[-1], "aec_env", None)
    return setters_of([env]) or ([] if within is None else _setters_of(within))


def _turn_based_env_in(env: Any) -> Any:
    """None unless a step passes on the action of only one agent, that env's `agent_selection`."""
    for layer in layers_of(env):
        if any(base.__name__ == _TURN_BASED for base in type(layer).__mro__):
            return layer.aec_env
    return None


def _seed_spaces(env: Any, seed: int) -> None:
    """For wrappers that sample them. The env's own generator has the stream of `seed` itself."""
    agents = env.possible_agents
    spaces = [*map(env.action_space, agents), *map(env.observation_space, agents)]
    for offset, space in enumerate(spaces, start=1):
        if hasattr(space, "seed"):
            space.seed(seed + (offset << 31))


def _unpack(result: Any, call: str, names: tuple[str, ...]) -> Any:
    if isinstance(result, tuple | list) and len(result) == len(names):
        for part in result:
            if not isinstance(part, dict) and not isinstance(part, Mapping):
                break
        else:
            return result
    raise InvalidArgument(
        f"the env's {call} returned {reprlib.repr(result)}, but PettingZoo's parallel API has "
        f"{len(names)} dicts by agent there: {', '.join(names)}"
    )
