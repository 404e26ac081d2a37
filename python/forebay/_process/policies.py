"""Python policies, as the worker loop calls them."""

import contextlib
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay import _core
from forebay._arrays import Array, DType, to_numpy, to_tensor
from forebay._checks import quote
from forebay._columns import flatten, path
from forebay._process.buffers import ALL, Buffers
from forebay._process.layouts import build, layout_of_value, leaves
from forebay._process.tensordict_policies import TensorDictPolicy, exploration, is_tensordict_module
from forebay._process.torch_weights import TorchWeights
from forebay._sources import is_torch_module, parameters_of
from forebay.errors import InvalidArgument


class _NumpyCaller:
    """How a policy that is no torch module is called."""

    def __init__(self, policy: Any, device: str) -> None:
        if not device.startswith("cpu"):
            raise InvalidArgument(
                f"policy_device is {quote(device)}, but only a torch.nn.Module is moved there"
            )
        self.unwrapped = policy
        self.parameters = parameters_of(policy)
        self.tensor_type: Any = None
        self.context: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    def input(self, array: Array) -> Any:
        return array.copy()

    def load(self, weights: dict[str, Array]) -> None:
        if not hasattr(self.unwrapped, "load_state_dict"):
            raise InvalidArgument("weights were published, but the policy has no load_state_dict")
        self.unwrapped.load_state_dict(weights)


class _TorchCaller:
    def __init__(self, policy: Any, device: str) -> None:
        import torch

        self._device = torch.device(device)
        self._from_numpy = torch.from_numpy
        self.tensor_type: Any = torch.Tensor if self._device.type == "cpu" else None
        self._policy = policy.to(self._device)
        self._weights: TorchWeights | None = None
        tensors = (*policy.parameters(), *policy.buffers())
        floats = (tensor.dtype for tensor in tensors if tensor.is_floating_point())
        self._float = next(floats, torch.get_default_dtype())
        self.unwrapped = _unwrap(policy)
        self.parameters = parameters_of(self.unwrapped.forward)
        self.context: contextlib.AbstractContextManager[Any] = torch.no_grad()
        # The dtypes that need no cast.
        self._as_they_are: set[DType] = set()

    def input(self, array: Array) -> Any:
        if array.dtype in self._as_they_are:
            return self._from_numpy(array.copy())
        tensor = to_tensor(array.copy())
        dtype = self._float if tensor.is_floating_point() else tensor.dtype
        if dtype is tensor.dtype and self._device.type == "cpu":
            if array.dtype.kind != "V":
                self._as_they_are.add(array.dtype)
            return tensor
        return tensor.to(self._device, dtype)

    def load(self, weights: dict[str, Array]) -> None:
        self._weights = self._weights or TorchWeights(self._policy)
        self._weights.load(weights)


def _unwrap(module: Any) -> Any:
    """The module within torch.compile, DataParallel and DDP, which hide its signature and type."""
    import torch

    parallel = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    while hasattr(module, "_orig_mod") or isinstance(module, parallel):
        module = module.module if isinstance(module, parallel) else module._orig_mod
    return module


def _whole_numbers(value: Any, name: str) -> Any:
    """Floats that are all whole, as `Bernoulli.sample()` gives them, become integers."""
    array = to_numpy(value, name)
    if array.dtype.kind not in "fV":
        return array
    reals = array.astype(np.float64)
    wrong = (reals != np.rint(reals)) | (np.abs(reals) > 2**53)
    if wrong.any():
        raise InvalidArgument(
            f"the policy's action: column {quote(name)} takes whole numbers, not {reals[wrong][0]}"
        )
    return reals.astype(np.int64)


class PolicyAdapter:
    """`_Policy` in _core.pyi says what the worker loop expects."""

    def __init__(self, policy: Any, device: str, observations: Buffers, actions: Buffers) -> None:
        if not callable(policy):
            raise InvalidArgument(
                f"the policy function returned {reprlib.repr(policy)}, which cannot be called"
            )
        self.observations = observations
        self.actions = actions
        self.extras: Buffers | None = None
        self._policy = policy
        self._caller = (_TorchCaller if is_torch_module(policy) else _NumpyCaller)(policy, device)
        self._exploration = exploration()
        self._tensordict_policy: TensorDictPolicy | None = None
        if is_tensordict_module(unwrapped := self._caller.unwrapped):
            self._tensordict_policy = TensorDictPolicy(
                policy, unwrapped, device, observations, actions
            )
        self._params: dict[str, float] = {}
        # By output, once a policy with no state and a plain action has shown its columns.
        self._usual: dict[str, Array] | None = None
        self._state: Buffers | None = None
        if "state" in self._caller.parameters:
            initial = self._initial_state()
            layout = layout_of_value(initial, "state")
            self._state = Buffers.like(actions.envs, leaves(layout, initial, "state"), 0, layout)

    def load(self, tensors: _core.Batch | None, params: dict[str, float]) -> None:
        self._params = params
        if tensors is not None:
            self._caller.load({name: tensors.numpy(name) for name in tensors.names})

    def act(self, starting: list[int]) -> None:
        if self._tensordict_policy is not None:
            self._act_on_tensordict(self._tensordict_policy, starting)
            return
        state = self._state
        arguments: dict[str, Any] = {}
        if "params" in self._caller.parameters:
            arguments["params"] = dict(self._params)
        if state is not None:
            for index in starting:
                state.put(index, self._initial_state(), "the policy's initial_state()")
            arguments["state"] = self._input(state)
        with self._caller.context, self._exploration:
            result = self._policy(self._input(self.observations), **arguments)
        if not self._record_usual(result):
            self._record(result)

    def _act_on_tensordict(self, policy: TensorDictPolicy, starting: list[int]) -> None:
        with self._caller.context, self._exploration:
            columns = policy(
                lambda name: self._caller.input(self.observations.arrays[name]), starting
            )
        for name in self.actions.names:
            self._put_action(name, columns.pop(name))
        self._record_extras(columns)

    def _put_action(self, name: str, value: Any) -> None:
        if self.actions.arrays[name].dtype.kind in "iu":
            value = _whole_numbers(value, name)
        self.actions.put_column(name, ALL, value, "the policy's action")

    def _record_usual(self, result: Any) -> bool:
        """The short way, for arrays or host tensors that are exactly what their columns hold."""
        outputs = result if type(result) is dict else {"action": result}
        if self._usual is None or outputs.keys() != self._usual.keys():
            return False
        for name, target in self._usual.items():
            value = outputs[name]
            if type(value) is self._caller.tensor_type:
                try:
                    value = value.numpy()
                except (RuntimeError, TypeError):
                    return False
            if (
                type(value) is not np.ndarray
                or value.dtype is not target.dtype
                or value.shape != target.shape
            ):
                return False
            target[...] = value
        return True

    def _record(self, result: Any) -> None:
        state = self._state
        outputs = self._outputs_of(result)
        for name, leaf in leaves(self.actions.layout, outputs.pop("action"), "the policy's action"):
            self._put_action(name, leaf)
        if state is None:
            if "next/state" in outputs:
                raise InvalidArgument('the policy returned "next/state", but has no argument state')
            self._record_extras(outputs)
            if self.extras is not None and self.actions.layout == "action":
                self._usual = self.actions.arrays | self.extras.arrays
            return
        if "next/state" not in outputs or "state" in outputs:
            raise InvalidArgument(
                'a policy that takes state must return a dict with "next/state", and no "state"'
            )
        next_state = outputs.pop("next/state")
        self._record_extras({**outputs, **state.arrays})
        state.put(ALL, next_state, 'the policy\'s "next/state"')

    def _outputs_of(self, result: Any) -> dict[str, Any]:
        if isinstance(result, Mapping) and "action" in result:
            outputs = {path(key): value for key, value in result.items()}
            if isinstance(outputs.get("next"), Mapping):
                outputs |= {f"next/{key}": value for key, value in outputs.pop("next").items()}
            return outputs
        if isinstance(result, Mapping) and not isinstance(self.actions.layout, dict):
            raise InvalidArgument('the policy returned a dict without "action"')
        if isinstance(result, tuple) and not isinstance(self.actions.layout, tuple):
            raise InvalidArgument(
                'the policy returned a tuple; return the actions alone, or a dict with "action"'
            )
        return {"action": result}

    def _input(self, buffers: Buffers) -> Any:
        """Copies, which the policy may keep or change."""
        if isinstance(buffers.layout, str):
            return self._caller.input(buffers.arrays[buffers.layout])
        return build(buffers.layout, lambda name: self._caller.input(buffers.arrays[name]))

    def _initial_state(self) -> Any:
        if not hasattr(self._caller.unwrapped, "initial_state"):
            raise InvalidArgument("a policy that takes state needs a method initial_state()")
        with self._caller.context:
            return self._caller.unwrapped.initial_state()

    def _record_extras(self, outputs: dict[str, Any]) -> None:
        columns = flatten(outputs, lambda name: True) if outputs else outputs
        if self.extras is None:
            self.extras = Buffers.like(self.actions.envs, columns.items(), env_axes=1)
        if columns.keys() != self.extras.arrays.keys():
            changed = min(columns.keys() ^ self.extras.arrays.keys())
            raise InvalidArgument(f"the policy returned {quote(changed)} from only some calls")
        for name, value in columns.items():
            self.extras.put_column(name, ALL, value, "the policy's output")
