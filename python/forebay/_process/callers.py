"""What differs between a torch module and any other policy: its inputs, weights and modes."""

import contextlib
import sys
from typing import Any, TypeAlias

from forebay import _core, _trees
from forebay._arrays import Array, DType, to_tensor
from forebay._checks import quote
from forebay._process.env_kinds import comes_from
from forebay._process.torch_weights import TorchWeights
from forebay._sources import parameters_of
from forebay.errors import InvalidArgument

_FLAX_LOOKUPS = (
    "ScopeCollectionNotFound",
    "ScopeParamNotFoundError",
    "ApplyScopeInvalidVariablesTypeError",
)


class PlainCaller:
    """How a policy that is no torch module is called."""

    def __init__(self, policy: Any, gets_tensors: bool = False) -> None:
        self.unwrapped = policy
        self.parameters = parameters_of(policy)
        self.tensor_type: Any = None
        self.context: contextlib.AbstractContextManager[Any] = (
            sys.modules["torch"].no_grad() if gets_tensors else contextlib.nullcontext()
        )
        # Of the latest weights, if they came as a flat dict: the names that were nested.
        self._flattened: list[str] = []

    def input(self, array: Array) -> Any:
        return array.copy()

    def load(self, tensors: _core.Batch) -> None:
        if not hasattr(self.unwrapped, "load_state_dict"):
            raise InvalidArgument("weights were published, but the policy has no load_state_dict")
        template = getattr(self.unwrapped, "state_dict", None)
        arrays, description = _trees.split(tensors)
        self._flattened = [name for name in arrays if "/" in name and description is None]
        weights = _trees.rebuild(arrays, description, template)
        try:
            self.unwrapped.load_state_dict(weights)
        except Exception as error:
            self.explain(error)
            raise

    def explain(self, error: Exception) -> None:
        """Raises a clearer error, if the policy seems to have taken flat weights for nested."""
        key = error.args[0] if isinstance(error, KeyError) and error.args else None
        names = [name for name in self._flattened if name.partition("/")[0] == str(key)]
        if type(error).__name__ in _FLAX_LOOKUPS and comes_from(error, "flax"):
            names = self._flattened
        if names:
            raise InvalidArgument(
                f"the policy raised {type(error).__name__}: {error}. The weights were published as "
                "nested dicts with no JAX array in them, so they came as a flat dict, with names "
                f"such as {quote(names[0])}. Read those names, or publish JAX arrays, without "
                "jax.device_get, to get the same tree"
            ) from error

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

    def explain(self, error: Exception) -> None:
        """The worker loads a module's weights by name itself."""


Caller: TypeAlias = PlainCaller | TorchCaller


def _unwrap(module: Any) -> Any:
    """The module within torch.compile, DataParallel and DDP, which hide its signature and type."""
    import torch

    parallel = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    while hasattr(module, "_orig_mod") or isinstance(module, parallel):
        module = module.module if isinstance(module, parallel) else module._orig_mod
    return module
