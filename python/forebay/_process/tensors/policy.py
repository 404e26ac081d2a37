"""A policy that acts on a tensor env, with its inputs, state and actions kept on the device."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from forebay._arrays import DType
from forebay._checks import quote
from forebay._process.buffers import ALL, Buffers, Column, check_shape
from forebay._process.callers import Caller, PlainCaller, TorchCaller
from forebay._process.layouts import layout_of_value, leaves
from forebay._process.policies import INITIAL_STATE, NEXT_STATE, OUTPUT, PolicyAdapter, State
from forebay._process.tensors import kinds
from forebay._process.tensors.casts import checked_cast
from forebay._process.tensors.env import TensorEnv
from forebay._process.tensors.stage import Stage
from forebay._sources import is_torch_module
from forebay.errors import InvalidArgument


class TensorPolicyAdapter(PolicyAdapter):
    """Its `observations` and `actions` only declare the columns."""

    def __init__(self, policy: Any, device: str, env: TensorEnv) -> None:
        self._env = env
        self._kind = _kind_for(policy, device, env.kind)
        # Of a torch module's inputs.
        self._float: DType | None = None
        device = str(self._kind.device) if is_torch_module(policy) else "cpu"
        super().__init__(policy, device, env.observations, env.actions, env.policy_info)
        if "info" in self._caller.parameters:
            env.keep_policy_info()

    def _make_caller(self, policy: Any, device: str) -> Caller:
        if not is_torch_module(policy):
            return PlainCaller(policy, isinstance(self._kind, kinds.Torch))
        caller = TorchCaller(policy, device)
        self._float = kinds.dtype_of(self._kind.functions.empty(0, dtype=caller.float), "policy")
        return caller

    def _make_state(self) -> State:
        return _DeviceState(self._kind, self._env.stage, self._initial_state, self.actions.envs)

    def _observation(self, name: str) -> Any:
        return self._input(self._env.observation(name), self.observations.arrays[name].dtype)

    def _input(self, array: Any, dtype: DType | None = None) -> Any:
        if self._float is not None and (dtype or kinds.dtype_of(array, "info")).kind in "fV":
            dtype = self._float
        return self._kind.copy(array, dtype)

    def _record_usual(self, result: Any) -> bool:
        return False

    def _put_action(self, name: str, value: Any) -> None:
        self._env.act(name, value)

    def _extras_like(self, columns: dict[str, Any]) -> Buffers:
        described = [_column_of(name, value, env_axes=1) for name, value in columns.items()]
        if isinstance(self._state, _DeviceState):
            # JAX may hold a state in fewer bits than its column has.
            described = [self._state.columns.get(column[0], column) for column in described]
        return Buffers(self.actions.envs, described)

    def _put_extra(self, extras: Buffers, name: str, value: Any) -> None:
        put = functools.partial(extras.put_column, name, ALL, what=OUTPUT)
        self._env.stage.send(value, name, put)


def _kind_for(policy: Any, device: str, env_kind: kinds.Kind) -> kinds.Kind:
    """`device` is empty for the env's own."""
    if isinstance(env_kind, kinds.Torch):
        return kinds.Torch(device) if device else env_kind
    import jax

    if is_torch_module(policy):
        import torch

        return kinds.Torch(device or torch.from_dlpack(env_kind.copy(np.zeros(1, np.uint8))).device)
    if device and not (device.startswith("cpu") and env_kind.is_on_host):
        raise InvalidArgument(
            f"policy_device is {quote(device)}, but only a torch policy is moved there. This one "
            f"gets the env's JAX arrays, on {env_kind.device or jax.devices()[0]}"
        )
    return env_kind


def _column_of(name: str, value: Any, env_axes: int) -> Column:
    array = kinds.as_array(value, name)
    return name, kinds.dtype_of(array, name).name, tuple(array.shape[env_axes:])


class _DeviceState(State):
    """The envs that begin an episode in the same step share one call of `initial_state`."""

    def __init__(
        self, kind: kinds.Kind, stage: Stage, initial_state: Callable[[], Any], envs: int
    ) -> None:
        self._kind = kind
        self._stage = stage
        self._initial_state = initial_state
        self._envs = envs
        initial = initial_state()
        self.layout = layout_of_value(initial, "state")
        self.columns = {
            name: _column_of(name, value, env_axes=0)
            for name, value in leaves(self.layout, initial, "state")
        }
        # Only for its dtypes and shapes.
        self._declared = Buffers(envs, list(self.columns.values())).arrays
        self.arrays = {name: kind.copy(array) for name, array in self._declared.items()}

    def restart(self, envs: list[int]) -> None:
        if not envs:
            return
        rows = np.zeros(self._envs, np.bool_)
        rows[envs] = True
        rows = self._kind.copy(rows)
        for name, value in leaves(self.layout, self._initial_state(), INITIAL_STATE):
            initial = self._cast(name, value, INITIAL_STATE, is_batch=False)
            self.arrays[name] = self._kind.where(rows, initial[None], self.arrays[name])

    def put(self, state: Any) -> None:
        # Copies, since the policy may reuse its buffers.
        self.arrays = {
            name: self._kind.copy(self._cast(name, value, NEXT_STATE, is_batch=True))
            for name, value in leaves(self.layout, state, NEXT_STATE)
        }

    def _cast(self, name: str, value: Any, what: str, is_batch: bool) -> Any:
        array, declared = kinds.as_array(value, name), self._declared[name]
        check_shape(array.shape, name, declared.shape[0 if is_batch else 1 :], what, is_batch)
        return checked_cast(self._kind, self._stage, array, name, declared.dtype, what)
