"""gymnax's functional envs, which reset themselves and leave the final observation in `info`."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.spaces import gymnax_space_to_gym_space

from forebay._process.env_options import EnvOptions
from forebay._process.simulators.base import (
    FINAL,
    Info,
    Step,
    layers_within,
    package_of,
    refuse_final_key,
    wanted_info,
)
from forebay._process.simulators.functional import Functional
from forebay.errors import InvalidArgument

# The key of the check on a user's wrappers, which never leaves this file.
_AGREES = "forebay_agrees"


class Gymnax(Functional):
    def __init__(self, made: Any, num_envs: int, seed: int, options: EnvOptions) -> None:
        """`made` is an env, or the pair of env and parameters that `gymnax.make` returns."""
        refuse_final_key(options, "gymnax")
        env, params = made if isinstance(made, tuple) else (made, None)
        super().__init__(layers_within(env), num_envs, seed, options)
        self._env = env
        params = env.default_params if params is None else params
        self.single_observation_space = gymnax_space_to_gym_space(env.observation_space(params))
        self.single_action_space = gymnax_space_to_gym_space(env.action_space(params))
        self._suspects = [
            type(layer).__name__
            for layer in self._layers
            if hasattr(type(layer), "step") and package_of(type(layer).step) != "gymnax"
        ]
        # Python numbers would each be copied to the device at every step.
        self._env_params = jax.device_put(params)

    def step(self, actions: Any) -> Step:
        result = super().step(actions)
        if not result[-1].pop(_AGREES, True):
            raise InvalidArgument(
                f"the step of {' or '.join(self._suspects)} changes the observation but not "
                'info["final_observation"], or ends an episode that gymnax has not reset. Change '
                "both observations alike, and end episodes in step_env or by max_steps_in_episode"
            )
        return result

    def _take_env_params(self, returned: Any) -> bool:
        if returned is not None:
            self._env_params = jax.device_put(returned)
        return returned is not None

    def _reset_all(self, keys: Any, params: Any) -> tuple[Any, tuple[Any, Info]]:
        observations, states = jax.vmap(self._env.reset, (0, None))(keys, params)
        return states, (observations, {})

    def _step_all(self, keys: Any, states: Any, actions: Any, params: Any) -> tuple[Any, Step]:
        result = jax.vmap(self._env.step, (0, 0, 0, None))(keys, states, actions, params)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise InvalidArgument(
                f"the step of {type(self._env).__name__} does not return terminated, truncated and "
                'info["final_observation"], so a time limit cannot be told from a termination. '
                "Use the step of gymnax 1.1 or later, without LegacyStepAPIWrapper"
            )
        observations, states, reward, terminated, truncated, own = result
        info = {**wanted_info(own, self._options), FINAL: own["final_observation"]}
        if self._suspects:
            agrees = jax.vmap(_agrees)(observations, terminated, truncated, own)
            info[_AGREES] = agrees.all()
        return states, (observations, reward, terminated, truncated, info)


def _agrees(observation: Any, terminated: Any, truncated: Any, info: Info) -> Any:
    """For one env. gymnax's final observation is the observation itself within an episode."""
    final = info["final_observation"]
    if jax.tree.map(jnp.shape, observation) != jax.tree.map(jnp.shape, final):
        return False
    ended = jnp.logical_or(terminated, truncated)
    was_reset = jnp.logical_or(info.get("terminated", terminated), info.get("truncated", truncated))
    are_close = jax.tree.map(
        lambda ours, theirs: jnp.allclose(ours, theirs, atol=1e-6, equal_nan=True),
        observation,
        final,
    )
    return (ended == was_reset) & (ended | jnp.array(jax.tree.leaves(are_close)).all())
