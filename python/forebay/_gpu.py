"""Arrays on a GPU: Forebay's own, and those that a caller lends to one call."""

import functools
import sys
from typing import Any, NamedTuple

from forebay import _core
from forebay._arrays import Array, DType, dtype_named, type_text
from forebay.errors import FailedPrecondition, InvalidArgument

_DLPACK_CUDA = 2
DEFAULT_STREAM = 1
_INTEGER_NAMES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DTYPE_NAMES = {*_INTEGER_NAMES, "bool", "float16", "bfloat16", "float32", "float64"}


class DeviceArray:
    """A column on a GPU, for any library's `from_dlpack`. `numpy.asarray` copies it to the host."""

    def __init__(self, batch: _core.Batch, name: str) -> None:
        self._batch = batch
        self._name = name
        self.dtype: str = batch.column(name)[1]
        self.shape: tuple[int, ...] = tuple(batch.shape_of(name))
        self.device: str = batch.device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # The stream waits for any copy into the memory, whose reuse waits for the stream.
        # By DLPack's rules, None is the legacy default stream, 1, and -1 asks for no such care.
        reader = None if stream == -1 else stream or 1
        return self._batch.lend(self._name, reader).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgument(f"an array on {self.device} cannot be read without a copy")
        array = self._batch.only(self._name).to("cpu", False).numpy(self._name)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"DeviceArray({type_text(self.dtype, self.shape)}, device={self.device!r})"


def current_stream(device: str) -> int:
    """The caller's CUDA stream on a device: torch's current one, or else the default one."""
    torch = sys.modules.get("torch")
    if torch is None or not device.startswith("cuda") or not torch.cuda.is_initialized():
        return DEFAULT_STREAM
    stream: int = torch.cuda.current_stream(int(device.removeprefix("cuda:"))).cuda_stream
    return stream or DEFAULT_STREAM


class Lent(NamedTuple):
    """A contiguous array on a GPU."""

    address: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Loans:
    """The arrays of one call that are read where they are: on one GPU, in one stream's order.

    Only torch and Forebay say which stream that is. Other libraries' arrays go through the host.
    """

    __slots__ = ("_held", "device", "stream")

    def __init__(self) -> None:
        self.device = ""
        self.stream = DEFAULT_STREAM
        self._held: list[object] = []

    def take(self, value: Any, dtype: DType | None = None) -> Lent | None:
        """None if the value is to be read on the host, as one of another `dtype` is."""
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(value, torch.Tensor) and value.is_cuda
        if not (is_tensor or isinstance(value, DeviceArray)):
            return None
        own_dtype, device = _dtype_of(value.dtype), str(value.device)
        if own_dtype is None or (dtype is not None and own_dtype != dtype):
            return None
        if not self.device and _can_use(device):
            self.device, self.stream = device, current_stream(device)
        if device != self.device:
            return None
        if not is_tensor:
            address = value._batch.address_for(value._name, self.stream)
        elif str(value.layout) == "torch.strided" and not value.is_nested:
            # torch reuses a copy's memory only in the stream's order.
            value = value.resolve_neg().contiguous()
            address = value.data_ptr()
        else:
            return None
        self._held.append(value)
        # An empty tensor has no address, and nor has a wrapper such as a DTensor.
        return Lent(address, own_dtype, tuple(value.shape)) if address else None

    def column(self, array: Lent) -> _core.Batch:
        """All of its values as a batch of one column."""
        column = "values", array.dtype.name, array.shape
        return _core.Batch.view_on_gpu((), [column], [array.address], [], self.device)


@functools.cache
def _can_use(device: str) -> bool:
    """torch may have a GPU that Forebay has not, such as with an older driver, or from AMD."""
    try:
        _core.Batch.view_on_gpu((), [], [], [], device)
    except FailedPrecondition:
        return False
    return True


@functools.cache
def _dtype_of(dtype: object) -> DType | None:
    name = str(dtype).removeprefix("torch.")
    return dtype_named(name) if name in _DTYPE_NAMES else None
