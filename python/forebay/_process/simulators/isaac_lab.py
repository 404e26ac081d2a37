"""Isaac Lab's envs, which reset within a step and only then compute their observations."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from forebay._checks import quote
from forebay._process.env_kinds import comes_from
from forebay._process.env_options import AUTO, EnvOptions
from forebay._process.simulators import tensors
from forebay._process.simulators.base import (
    FINAL,
    Info,
    Simulator,
    Step,
    foreign_wrapper,
    layers_within,
)
from forebay.errors import InvalidArgument

# The `step` methods that pass observations on as they are.
_PLAIN_STEPS = (
    gym.Wrapper.step,
    gym.ActionWrapper.step,
    gym.RewardWrapper.step,
    gym.wrappers.OrderEnforcing.step,
    gym.wrappers.PassiveEnvChecker.step,
    gym.wrappers.RecordVideo.step,
)
_OTHER_WAYS = (
    "You may instead name a key of the env's extras that has them, with final_observation=KEY, "
    "or pass final_observation=None to do without them in an async collector"
)


class IsaacLab(Simulator):
    def __init__(self, env: Any, seed: int, options: EnvOptions) -> None:
        self._env = env
        self._base: Any = env.unwrapped
        if hasattr(self._base, "possible_agents"):
            raise InvalidArgument(
                f"{type(self._base).__name__} is an Isaac Lab env of several agents; convert it "
                "with isaaclab.envs.multi_agent_to_single_agent"
            )
        if not isinstance(env.unwrapped, gym.Env):
            raise InvalidArgument(
                f"{type(self._base).__name__} has no rewards or episodes; make a "
                "ManagerBasedRLEnv or a DirectRLEnv"
            )
        layers = layers_within(env)
        for layer in layers:
            if not isinstance(layer, gym.Env):
                raise foreign_wrapper(layer, "has a trainer's API in place of Gymnasium's")
        super().__init__(layers, seed)
        self.num_envs = self._base.num_envs
        self.single_observation_space = env.get_wrapper_attr("single_observation_space")
        self.single_action_space = env.get_wrapper_attr("single_action_space")

        self._key = FINAL if options.final_observation == AUTO else options.final_observation
        self._computes_finals = options.final_observation == AUTO
        if self._computes_finals:
            self._check_final_observations([w for w in layers if isinstance(w, gym.Wrapper)])
        self._is_stepping = False
        if self._key is not None:
            self._reset_envs = self._base._reset_idx
            self._base._reset_idx = self._keep_finals_and_reset

    def step(self, actions: Any) -> Step:
        # The env keeps one dict of extras for good, so an earlier step's value would pass for new.
        self._extras().pop(self._key, None)
        self._is_stepping = True
        observations, reward, terminated, truncated, extras = self._env.step(actions)
        self._is_stepping = False
        return observations, reward, terminated, truncated, dict(extras)

    def _reset(self, seed: int | None) -> tuple[Any, Info]:
        observations, extras = self._env.reset(seed=seed)
        return observations, {key: value for key, value in extras.items() if key != self._key}

    def _extras(self) -> dict[Any, Any]:
        return getattr(self._base, "extras", {})

    def _keep_finals_and_reset(self, *arguments: Any, **keywords: Any) -> Any:
        extras = self._extras()
        if self._is_stepping and self._computes_finals and self._key not in extras:
            # Isaac Lab does this itself from version 3.
            extras[self._key] = self._observe()
        if self._is_stepping and self._key in extras:
            # The env may write the next episode's first observations into the same tensors.
            extras[self._key] = tensors.clone(extras[self._key])
        return self._reset_envs(*arguments, **keywords)

    def _observe(self) -> Any:
        base = self._base
        if hasattr(base, "observation_manager"):
            return base.observation_manager.compute()
        observations = dict(base._get_observations())
        if base.cfg.observation_noise_model:
            observations["policy"] = base._observation_noise_model(observations["policy"])
        return observations

    def _check_final_observations(self, wrappers: list[Any]) -> None:
        name = type(self._base).__name__
        # Neither the Warp envs nor a converted env of several agents reset as the others do.
        if comes_from(self._base, "isaaclab_experimental") or self._layers[-1] is not self._base:
            raise InvalidArgument(
                f"the worker cannot take the final observations of {name} itself. {_OTHER_WAYS}"
            )
        # It stays the user's choice, since a task's code may count on observing once a step.
        if not getattr(self._base.cfg, "compute_final_obs", False):
            raise InvalidArgument(
                f"{name} loses its final observations. Set cfg.compute_final_obs = True, which "
                f"observes once more in a step that ends an episode. {_OTHER_WAYS}"
            )
        for wrapper in wrappers:
            if type(wrapper).step not in _PLAIN_STEPS:
                raise InvalidArgument(
                    f"{type(wrapper).__name__} may change the observations of {name}, but not the "
                    f"final ones. {_OTHER_WAYS}"
                )
        if group := _group_with_memory(self._base):
            raise InvalidArgument(
                f"the observation group {quote(group)} has a history or a delay, which "
                f"is a step behind in the final observations. {_OTHER_WAYS}"
            )


def _group_with_memory(env: Any) -> str | None:
    manager = getattr(env, "observation_manager", None)
    groups: Mapping[str, Any] = manager._group_obs_term_cfgs if manager else {}
    for group, terms in groups.items():
        if any(term.history_length or getattr(term, "delay_max_lag", 0) for term in terms):
            return group
    return None
