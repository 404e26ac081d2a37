"""VMAS's envs, which never reset themselves and give a list of values, one for each agent."""

import types
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from gymnasium import spaces

from forebay._process.agents.groups import groups_of, stack
from forebay._process.env_options import EnvOptions
from forebay._process.simulators import tensors
from forebay._process.simulators.base import (
    FINAL,
    Info,
    Simulator,
    Step,
    foreign_wrapper,
    refuse_final_key,
)


class Vmas(Simulator):
    """Groups the agents as for PettingZoo. They are all alive until their env ends."""

    columns_from_info: ClassVar[dict[str, str]] = {"agents": "next/agents"}

    def __init__(self, env: Any, seed: int, options: EnvOptions) -> None:
        refuse_final_key(options, "VMAS")
        if not hasattr(type(env), "get_from_scenario"):
            raise foreign_wrapper(env, "hides VMAS's agents and its resets of single envs")
        super().__init__([env, env.scenario], seed)
        self._env, self._info_keys = env, options.info_keys
        self.num_envs = env.num_envs

        names = [agent.name for agent in env.agents]
        keys: Any = names if env.dict_spaces else range(len(names))
        key_of = dict(zip(names, keys, strict=True))
        groups = groups_of(
            types.SimpleNamespace(
                possible_agents=names,
                observation_space=lambda name: _converted(env.observation_space[key_of[name]]),
                action_space=lambda name: _converted(env.action_space[key_of[name]]),
            )
        )
        self.single_observation_space = spaces.Dict(
            [(group.name, stack(group.observation_spaces)) for group in groups]
        )
        self.single_action_space = spaces.Dict(
            [(group.name, stack(group.action_spaces)) for group in groups]
        )
        # By group, the places of its agents in VMAS's lists.
        self._places = {group.name: list(map(names.index, group.agents)) for group in groups}
        # These change only the form of what the env returns.
        env.dict_spaces, env.terminated_truncated = False, True

    def step(self, actions: Any) -> Step:
        by_place = {
            place: actions[group][:, row]
            for group, places in self._places.items()
            for row, place in enumerate(places)
        }
        observations, rewards, terminated, truncated, infos = self._env.step(
            [by_place[place] for place in range(len(by_place))]
        )
        observations = self._grouped(observations)
        rewards = [reward.reshape(-1, 1) for reward in rewards]
        ended = terminated | truncated
        agents = {
            group: {
                "reward": reward.float(),
                "terminated": terminated.reshape(-1, 1, 1).expand_as(reward),
                "truncated": truncated.reshape(-1, 1, 1).expand_as(reward),
                "alive": ~ended.reshape(-1, 1, 1).expand_as(reward),
            }
            for group, reward in self._grouped(rewards).items()
        }
        info = self._info_of(infos)
        if indices := ended.nonzero()[:, 0].tolist():
            firsts, first_info = self._reset_envs(indices)
            finals = {FINAL: observations, "final_info": {**info, "agents": agents}}
            # A scenario may observe with noise, or clear its info, so the others keep theirs.
            info = tensors.choose_info(ended, first_info, info) | finals
            observations = tensors.choose(ended, firsts, observations)
        reward = torch.cat(rewards, 1).sum(1)
        return observations, reward, terminated, truncated, {**info, "agents": agents}

    def _reset(self, seed: int | None) -> tuple[Any, Info]:
        observations, infos = self._env.reset(seed=seed, return_observations=True, return_info=True)
        return self._grouped(observations), self._info_of(infos)

    def _reset_envs(self, indices: list[int]) -> tuple[Any, Info]:
        if len(indices) == self.num_envs:
            return self._reset(None)
        # VMAS resets all envs or one, and has no call for several.
        for index in indices:
            self._env.reset_at(index, return_observations=False)
        observations, infos = self._env.get_from_scenario(
            get_observations=True, get_rewards=False, get_infos=True, get_dones=False
        )
        return self._grouped(observations), self._info_of(infos)

    def _grouped(self, values: list[Any]) -> dict[str, Any]:
        return {
            group: tensors.stack([values[place] for place in places])
            for group, places in self._places.items()
        }

    def _info_of(self, infos: list[Any]) -> Info:
        return self._grouped(infos) if self._info_keys else {}


def _converted(space: Any) -> Any:
    """VMAS's spaces are those of the old Gym."""
    if isinstance(space, Mapping):
        return spaces.Dict([(key, _converted(part)) for key, part in space.items()])
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    return spaces.Box(space.low, space.high, dtype=space.dtype)
