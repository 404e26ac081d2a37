"""What differs between a torch module and any other policy: its inputs, weights and modes."""

import contextlib
import sys
from typing import Any, TypeAlias

from forebay import _core, _trees
from forebay._arrays import Array, DType, to_tensor
from forebay._process.torch_weights import TorchWeights
from forebay._sources import parameters_of
from forebay.errors import InvalidArgument


class PlainCaller:
    """How a policy that is no torch module is called."""

    def __init__(self, policy: Any, gets_tensors: bool = False) -> None:
        self.unwrapped = policy
        self.parameters = parameters_of(policy)
        self.tensor_type: Any = None
        self.context: contextlib.AbstractContextManager[Any] = (
            sys.modules["torch"].no_grad() if gets_tensors else contextlib.nullcontext()
        )

    def input(self, array: Array) -> Any:
        return array.copy()

    def load(self, tensors: _core.Batch) -> None:
        if not hasattr(self.unwrapped, "load_state_dict"):
            raise InvalidArgument("weights were published, but the policy has no load_state_dict")
        template = getattr(self.unwrapped, "state_dict", None)
        self.unwrapped.load_state_dict(_trees.rebuild(*_trees.split(tensors), template))

    def explore(self, on: bool) -> None:
        """Such a policy has no modes."""


class TorchCaller:
    def __init__(self, policy: Any, device: str) -> None:
        import torch

        self._device = torch.device(device)
        self._from_numpy = torch.from_numpy
        self.tensor_type: Any = torch.Tensor if self._device.type == "cpu" else None
        self._policy = policy.to(self._device)
        self._weights: TorchWeights | None = None
        tensors = (*policy.parameters(), *policy.buffers())
        floats = (tensor.dtype for tensor in tensors if tensor.is_floating_point())
        self.float = next(floats, torch.get_default_dtype())
        self.unwrapped = _unwrap(policy)
        self.parameters = parameters_of(self.unwrapped.forward)
        self.context: contextlib.AbstractContextManager[Any] = torch.no_grad()
        # The dtypes that need no cast.
        self._as_they_are: set[DType] = set()
        # torch_modes.py has left only these in training mode.
        self._exploring_layers = [layer for layer in policy.modules() if layer.training]

    def input(self, array: Array) -> Any:
        if array.dtype in self._as_they_are:
            return self._from_numpy(array.copy())
        tensor = to_tensor(array.copy())
        dtype = self.float if tensor.is_floating_point() else tensor.dtype
        if dtype is tensor.dtype and self._device.type == "cpu":
            if array.dtype.kind != "V":
                self._as_they_are.add(array.dtype)
            return tensor
        return tensor.to(self._device, dtype)

    def load(self, tensors: _core.Batch) -> None:
        self._weights = self._weights or TorchWeights(self._policy)
        self._weights.load(_trees.split(tensors)[0])

    def explore(self, on: bool) -> None:
        for layer in self._exploring_layers:
            layer.training = on


Caller: TypeAlias = PlainCaller | TorchCaller


def _unwrap(module: Any) -> Any:
    """The module within torch.compile, DataParallel and DDP, which hide its signature and type."""
    import torch

    parallel = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    while hasattr(module, "_orig_mod") or isinstance(module, parallel):
        module = module.module if isinstance(module, parallel) else module._orig_mod
    return module
