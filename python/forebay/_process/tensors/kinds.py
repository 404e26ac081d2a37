"""The few operations that the adapters need of torch and of JAX, on one device."""

import abc
import functools
import sys
from typing import Any

import numpy as np

from forebay._arrays import DType, convert, dtype_named, to_numpy, to_tensor
from forebay._checks import quote
from forebay.errors import InvalidArgument


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_jax_array(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_on_host(value: Any) -> bool:
    """Whether reading the value needs no copy from a device."""
    if is_tensor(value):
        return bool(value.is_cpu)
    return not is_jax_array(value) or next(iter(value.devices())).platform == "cpu"


def as_array(value: Any, name: str) -> Any:
    """A tensor without its gradients, a JAX array as it is, and anything else in NumPy."""
    if is_tensor(value):
        # A copy into the frames would otherwise add to their autograd graph at every step.
        return value.detach() if value.requires_grad else value
    return value if is_jax_array(value) else to_numpy(value, name)


def dtype_of(array: Any, name: str) -> DType:
    """NumPy's dtype for an array of any kind. Raises if no column could have it."""
    if (dtype := _storable(array.dtype)) is None:
        raise InvalidArgument(
            f"column {quote(name)} is {array.dtype}; only bools, integers and floats of up to 64 "
            "bits can be stored"
        )
    return dtype


@functools.cache
def _storable(dtype: object) -> DType | None:
    try:
        return to_numpy(np.zeros(0, dtype_named(str(dtype).removeprefix("torch."))), "").dtype
    except (TypeError, InvalidArgument):
        return None


class Kind(abc.ABC):
    """One library's arrays on one device. A method takes arrays of any kind, from any device."""

    # The module with `where`, `isinf` and `stack`.
    functions: Any
    device: Any
    is_on_host: bool
    # "cuda:N" where Forebay's own GPU batches can be written as arrays of this kind.
    gpu = ""

    @abc.abstractmethod
    def holds(self, value: object) -> bool: ...

    @abc.abstractmethod
    def copy(self, value: Any, dtype: DType | None = None) -> Any:
        """A new array. The cast is unchecked, and JAX narrows 64 bits unless it is told not to."""

    def take(self, value: Any) -> Any:
        """As `copy`, but it may share the value's memory."""
        return value if self.holds(value) else self.copy(value)

    def where(self, rows: Any, chosen: Any, others: Any) -> Any:
        """`rows` has one bool for each env."""
        chosen = self.take(chosen)
        rows = self.take(rows).reshape(-1, *[1] * (chosen.ndim - 1))
        return self.functions.where(rows, chosen, self.take(others))


class Torch(Kind):
    def __init__(self, device: Any) -> None:
        import torch

        self.functions = torch
        probe = torch.empty(0, device=device)
        # A tensor's own device has an index, which "cuda" lacks.
        self.device = probe.device
        self.is_on_host = is_on_host(probe)
        self.gpu = str(self.device) if probe.is_cuda else ""

    def holds(self, value: Any) -> bool:
        return isinstance(value, self.functions.Tensor) and value.device == self.device

    def copy(self, value: Any, dtype: DType | None = None) -> Any:
        torch, own = self.functions, None if dtype is None else _torch_dtype(dtype)
        if isinstance(value, torch.Tensor):
            tensor = value.detach() if value.requires_grad else value
        elif is_jax_array(value):
            tensor = torch.from_dlpack(value)
        else:
            return to_tensor(np.array(value, order="C")).to(self.device, own)
        return tensor.to(self.device, own, copy=True, memory_format=torch.contiguous_format)


@functools.cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class Jax(Kind):
    def __init__(self, like: Any) -> None:
        """New arrays are placed as `like` is, so that compiled code sees no change."""
        import jax

        self._jax = jax
        self.functions = jax.numpy
        devices = like.devices()
        self.device = next(iter(devices)) if like.committed and len(devices) == 1 else None
        self.is_on_host = is_on_host(like)
        self._copy = jax.jit(lambda array, dtype: jax.numpy.array(array, dtype), static_argnums=1)

    def holds(self, value: object) -> bool:
        return isinstance(value, self._jax.Array)

    def copy(self, value: Any, dtype: DType | None = None) -> Any:
        jax = self._jax
        own = jax.dtypes.canonicalize_dtype(dtype or dtype_of(value, "value"))
        if self.holds(value):
            return self._copy(value, own)
        if is_on_host(value):
            array = to_numpy(value, "value")
            # JAX may use a NumPy array's own memory.
            array = convert(array, own, "value").copy() if dtype is None else array.astype(own)
            return jax.device_put(array, self.device)
        # torch makes the copy, since JAX's would run later, when the tensor may have changed.
        array = jax.dlpack.from_dlpack(Torch(value.device).copy(value, own))
        return array if self.device is None else jax.device_put(array, self.device)


def kind_of(values: list[Any]) -> Kind | None:
    """That of the first value on a device, or else of the first tensor or JAX array, if any."""
    arrays = [value for value in values if is_tensor(value) or is_jax_array(value)]
    if not arrays:
        return None
    first = min(arrays, key=is_on_host)
    return Torch(first.device) if is_tensor(first) else Jax(first)
