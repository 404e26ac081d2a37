"""ManiSkill's envs, which reset the envs that `options["env_idx"]` lists."""

from typing import Any

import gymnasium as gym

from forebay._process.env_options import EnvOptions
from forebay._process.simulators import tensors
from forebay._process.simulators.base import (
    FINAL,
    Info,
    Simulator,
    Step,
    foreign_wrapper,
    layers_within,
    refuse_final_key,
    wanted_info,
)


def is_single(env: Any) -> bool:
    """CPUGymWrapper makes an ordinary Gymnasium env."""
    return any(_is_a(layer, "CPUGymWrapper") for layer in layers_within(env))


class ManiSkill(Simulator):
    def __init__(self, env: Any, seed: int, options: EnvOptions) -> None:
        refuse_final_key(options, "ManiSkill")
        layers = layers_within(env)
        for layer in layers:
            if _is_a(layer, "ManiSkillVectorEnv"):
                # It declares the same-step mode whether or not it resets, so `step` always does.
                layer.auto_reset = False
            elif isinstance(layer, gym.wrappers.TimeLimit):
                raise foreign_wrapper(layer, "has one count for all envs, unlike gym.make's limit")
            elif not isinstance(layer, gym.Env):
                raise foreign_wrapper(layer, "does not know ManiSkill's resets of single envs")
        super().__init__(layers, seed)
        self._env, self._options = env, options
        self.num_envs = env.unwrapped.num_envs
        self.single_observation_space = _outermost(layers, "single_observation_space")
        self.single_action_space = _outermost(layers, "single_action_space")

    def step(self, actions: Any) -> Step:
        observations, reward, terminated, truncated, own = self._env.step(actions)
        info = wanted_info(own, self._options)
        ended = terminated | truncated
        if len(indices := ended.nonzero()[:, 0]):
            # A reset writes into the simulator's tensors, of which these may be views.
            final, reward, terminated, truncated, last = tensors.clone(
                (observations, reward, terminated, truncated, info)
            )
            firsts, own = self._env.reset(options={"env_idx": indices})
            # The reset observes all envs anew, and without what a wrapper does in a step.
            observations = tensors.choose(ended, firsts, final)
            info = tensors.choose_info(ended, wanted_info(own, self._options), last)
            info |= {FINAL: final, "final_info": last}
        return observations, reward, terminated, truncated, info

    def _reset(self, seed: int | None) -> tuple[Any, Info]:
        observations, info = self._env.reset(seed=seed)
        return observations, wanted_info(info, self._options)


def _is_a(layer: Any, name: str) -> bool:
    return any(base.__name__ == name for base in type(layer).__mro__)


def _outermost(layers: list[Any], name: str) -> Any:
    return next(getattr(layer, name) for layer in layers if hasattr(layer, name))
