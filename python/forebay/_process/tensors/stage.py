"""Brings all that a step needs from a device to the host in one copy."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forebay._arrays import Array, DType, to_numpy
from forebay._process.tensors import kinds

# It must copy what it keeps.
Sink: TypeAlias = Callable[[Array], object]

# Of each tensor in the device's buffer, so that it can be viewed in any dtype.
_ALIGNMENT = 16


class _Sent(NamedTuple):
    # Among the bytes of its own library's arrays.
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    sink: Sink

    def deliver(self, data: Array) -> None:
        size = math.prod(self.shape) * self.dtype.itemsize
        self.sink(data[self.offset : self.offset + size].view(self.dtype).reshape(self.shape))


class Fetched:
    """`array` is there once the stage has been flushed."""

    array: Array

    def keep(self, array: Array) -> None:
        self.array = array.copy()

    def borrow(self, array: Array) -> None:
        self.array = array


class Stage:
    """Values keep their own dtypes on the way, so that the host can check each cast."""

    def __init__(self) -> None:
        self._tensors = TensorBuffer()
        self._sent_tensors: list[_Sent] = []
        self._arrays: list[Any] = []
        self._array_bytes = 0
        self._sent_arrays: list[_Sent] = []
        self._callbacks: list[Callable[[], object]] = []

    @property
    def is_empty(self) -> bool:
        return not (self._sent_tensors or self._sent_arrays)

    def send(self, value: Any, name: str, sink: Sink) -> None:
        """`sink` gets the value as it is now: at once if it is on the host, or else in `flush`."""
        if kinds.is_on_host(value):
            sink(to_numpy(value, name))
            return
        dtype, shape = kinds.dtype_of(value, name), tuple(value.shape)
        if kinds.is_tensor(value):
            self._sent_tensors.append(_Sent(self._tensors.append(value), dtype, shape, sink))
        else:
            self._sent_arrays.append(_Sent(self._array_bytes, dtype, shape, sink))
            self._arrays.append(value)
            self._array_bytes += _aligned(value.nbytes)

    def fetch(self, value: Any, name: str) -> Fetched:
        fetched = Fetched()
        self.send(value, name, fetched.keep)
        return fetched

    def borrow(self, value: Any, name: str) -> Fetched:
        """As `fetch` with no copy on the host. Use it before the next call of the env."""
        fetched = Fetched()
        self.send(value, name, fetched.borrow)
        return fetched

    def after_flush(self, callback: Callable[[], object]) -> None:
        """Calls it as soon as all that has been sent is on the host."""
        if self.is_empty:
            callback()
        else:
            self._callbacks.append(callback)

    def detach(self) -> None:
        """Copies the JAX arrays sent so far, which an env may delete by donating their buffers."""
        if self._arrays:
            self._arrays = [_jitted(_copy)(array) for array in self._arrays]

    def flush(self) -> None:
        """The copy from torch's device waits for the work before it in the current stream."""
        if self.is_empty:
            return
        sent_tensors, self._sent_tensors = self._sent_tensors, []
        sent_arrays, self._sent_arrays = self._sent_arrays, []
        arrays, self._arrays, self._array_bytes = self._arrays, [], 0
        callbacks, self._callbacks = self._callbacks, []
        packed = _jitted(_pack)(arrays) if arrays else None
        if not sent_tensors:
            data, arrays_offset = _download(packed), 0
        else:
            from_dlpack = sys.modules["torch"].from_dlpack
            arrays_offset = 0 if packed is None else self._tensors.append(from_dlpack(packed))
            data = self._tensors.download()
        for sent in sent_tensors:
            sent.deliver(data)
        for sent in sent_arrays:
            sent.deliver(data[arrays_offset:])
        for callback in callbacks:
            callback()


class TensorBuffer:
    """Bytes on the device of the first tensor, and as many on the host. Both are reused."""

    def __init__(self) -> None:
        self._on_device: Any = None
        self._on_host: Any = None
        self._used = 0
        # By offset, dtype and shape. Steps send the same few sequences of tensors.
        self._views: dict[tuple[int, Any, Any], Any] = {}

    def append(self, tensor: Any) -> int:
        """Returns the offset of its copy."""
        offset, size = self._used, tensor.numel() * tensor.element_size()
        if self._on_device is None or offset + size > len(self._on_device):
            self._grow(2 * _aligned(offset + size + 1), tensor.device)
        key = offset, tensor.dtype, tensor.shape
        if (view := self._views.get(key)) is None:
            view = self._on_device[offset : offset + size].view(tensor.dtype).view(tensor.shape)
            self._views[key] = view
        view.copy_(tensor.detach())
        self._used += _aligned(size)
        return offset

    def download(self) -> Array:
        """Also empties the buffer."""
        used, self._used = self._used, 0
        data: Array = self._on_host[:used].copy_(self._on_device[:used]).numpy()
        return data

    def _grow(self, size: int, device: Any) -> None:
        import torch

        old = self._on_device
        with torch.inference_mode(False):
            new = torch.empty(size, dtype=torch.uint8, device=device if old is None else old.device)
            self._on_host = torch.empty(size, dtype=new.dtype, device="cpu", pin_memory=new.is_cuda)
        if old is not None:
            new[: self._used] = old[: self._used]
        self._on_device, self._views = new, {}


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    return sys.modules["jax"].jit(function)


def _copy(array: Any) -> Any:
    return array.copy()


def _pack(arrays: list[Any]) -> Any:
    numpy = sys.modules["jax"].numpy
    parts = [array.ravel().view(np.uint8) for array in arrays]
    return numpy.concatenate([numpy.pad(p, (0, _aligned(p.size) - p.size)) for p in parts])


def _download(packed: Any) -> Array:
    return np.asarray(packed)
