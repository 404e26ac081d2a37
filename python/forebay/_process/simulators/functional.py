"""What the simulators written as pure JAX functions share."""

import abc
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from forebay._process.env_options import EnvOptions
from forebay._process.simulators.base import Info, Simulator, Step


class Functional(Simulator):
    """Holds the envs' keys and states, and makes one compiled call for each step of them all.

    Env i has key i of `split(PRNGKey(seed), num_envs)`. Each reset and each step splits that key in
    two, keeps the first half and spends the second, as gymnax's own vector env does.
    """

    def __init__(self, layers: list[Any], num_envs: int, seed: int, options: EnvOptions) -> None:
        super().__init__(layers, seed)
        self.num_envs = num_envs
        self._options = options
        # An argument of the compiled functions, so that a change needs no compiling.
        self._env_params: Any = None
        self._keys: Any = None
        self._states: Any = None
        self._compiled_reset = jax.jit(self._split_and_reset)
        self._compiled_step = jax.jit(self._split_and_step)

    def step(self, actions: Any) -> Step:
        result: Step
        self._keys, self._states, result = self._compiled_step(
            self._keys, self._states, actions, self._env_params
        )
        return result

    @abc.abstractmethod
    def _reset_all(self, keys: Any, params: Any) -> tuple[Any, tuple[Any, Info]]:
        """Returns the states and what `reset` returns. JAX traces it."""

    @abc.abstractmethod
    def _step_all(self, keys: Any, states: Any, actions: Any, params: Any) -> tuple[Any, Step]:
        """Returns the states and what `step` returns. JAX traces it."""

    def _reset(self, seed: int | None) -> tuple[Any, Info]:
        if seed is not None:
            self._keys = jax.random.split(jax.random.PRNGKey(seed), self.num_envs)
        result: tuple[Any, Info]
        self._keys, self._states, result = self._compiled_reset(self._keys, self._env_params)
        return result

    def _forward_params(self, params: Mapping[str, float]) -> None:
        if not self._take_env_params(self._set_env_params(params)):
            # Compiled code holds the env's old attributes, also in any `jit` of the env's own.
            jax.clear_caches()

    def _take_env_params(self, returned: Any) -> bool:
        """Whether what the env's `set_params` returned is the whole change."""
        return False

    def _split_and_reset(self, keys: Any, params: Any) -> Any:
        kept, spent = jax.vmap(jax.random.split, out_axes=1)(keys)
        states, result = self._reset_all(spent, params)
        return kept, strongly_typed(states), result

    def _split_and_step(self, keys: Any, states: Any, actions: Any, params: Any) -> Any:
        kept, spent = jax.vmap(jax.random.split, out_axes=1)(keys)
        states, result = self._step_all(spent, states, actions, params)
        return kept, strongly_typed(states), result


def strongly_typed(tree: Any) -> Any:
    """JAX would compile the step again for a state whose leaves had lost their weak types."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, leaf.dtype) if getattr(leaf, "weak_type", False) else leaf,
        tree,
    )
