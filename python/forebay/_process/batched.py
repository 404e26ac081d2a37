"""Batched envs that are not Gymnasium's, given the interface of its vector envs."""

import inspect
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from forebay._process.env_options import EnvOptions
from forebay._process.envs import unpack
from forebay._process.final_steps import guard_final_steps
from forebay._process.layouts import leaves
from forebay._process.seeding import seed_spaces
from forebay._process.spaces import buffers_for
from forebay.errors import InvalidArgument


class DuckTyped(VectorEnv[Any, Any, Any]):
    """Anything with `num_envs`, spaces, `reset` and `step`."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.num_envs = env.num_envs
        self.metadata = getattr(env, "metadata", None) or {}
        self.autoreset_mode = getattr(env, "autoreset_mode", None)
        self.columns_from_info = getattr(env, "columns_from_info", {})
        if hasattr(env, "single_observation_space"):
            self.single_observation_space = env.single_observation_space
            self.single_action_space = env.single_action_space
        else:
            self._check_that_spaces_are_one_envs()
            self.single_observation_space = env.observation_space
            self.single_action_space = env.action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        arguments = {"seed": seed} if seed is not None and self._takes("seed") else {}
        if options:
            if not self._takes("options"):
                raise InvalidArgument(
                    f"with autoreset disabled, {type(self._env).__name__}.reset must take "
                    'options={"reset_mask": mask}, and reset only the envs that are marked there'
                )
            arguments["options"] = options
        return self._env.reset(**arguments)

    def step(self, actions: Any) -> Any:
        return self._env.step(actions)

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _takes(self, name: str) -> bool:
        try:
            inspect.signature(self._env.reset).bind_partial(**{name: None})
        except TypeError:
            return False
        except ValueError:
            # A compiled method has no signature, and Gymnasium's API has both arguments.
            pass
        return True

    def _check_that_spaces_are_one_envs(self) -> None:
        """Libraries differ on whether `observation_space` has the env axis; a reset shows it."""
        expected = buffers_for(self._env.observation_space, "observation", self.num_envs)
        observations, _ = unpack(self._env.reset(), "reset", 2)
        for name, value in leaves(expected.layout, observations, "the env's observation"):
            if np.shape(value) != expected.arrays[name].shape:
                raise InvalidArgument(
                    f"{type(self._env).__name__} has num_envs, so it is a batched env, but its "
                    "observation_space is not that of one env. Give it the spaces of one env as "
                    "single_observation_space and single_action_space"
                )


class StableBaselines(VectorEnv[Any, Any, Any]):
    """A VecEnv of Stable-Baselines3. Its wrappers transform "terminal_observation" themselves."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, env: Any, seed: int, options: EnvOptions) -> None:
        self._env = env
        self.num_envs = env.num_envs
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        # A wrapper has `reset_infos` of its own, which stay empty.
        self._base = env.unwrapped
        for index, single in enumerate(vars(self._base).get("envs", ())):
            seed_spaces(single, seed + index)
            guard_final_steps(single, is_same_step=True, options=options)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self._env.seed(seed)
        return self._env.reset(), list(self._base.reset_infos)

    def step(self, actions: Any) -> Any:
        observations, rewards, dones, infos = self._env.step(actions)
        infos = list(infos)
        dones = np.asarray(dones, np.bool_)
        truncated = np.zeros_like(dones)
        for index in np.flatnonzero(dones):
            last = infos[index]
            truncated[index] = last.get("TimeLimit.truncated", False)
            infos[index] = {**(self._base.reset_infos[index] or {}), "final_info": last}
        return observations, rewards, dones & ~truncated, truncated, infos

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()
