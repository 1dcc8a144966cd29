"""Another library's array, read through whichever protocol it offers."""

import dataclasses
import math
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_mydev import _C
from torch_mydev.device import streams
from torch_mydev.device._utils import uses_host_memory
from torch_mydev.interop._protocols import DTYPE_OF_TYPESTR, current_stream_number, stream_with_number

_HOST_TYPES = (DLDeviceType.kDLCPU, DLDeviceType.kDLCUDAHost)
_GPU_TYPES = (DLDeviceType.kDLCUDA, DLDeviceType.kDLCUDAManaged)


@dataclasses.dataclass
class ForeignArray:
    owner: object
    address: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    device: int | None  # The mydev device that holds it; None for the host's ordinary memory.
    read_only: bool
    big_endian: bool = False

    def __post_init__(self) -> None:
        # A stride that is never stepped along may be anything.
        self.byte_strides = tuple(
            stride if size > 1 and not self.is_empty else abs(stride) // self.dtype.itemsize * self.dtype.itemsize
            for size, stride in zip(self.shape, self.byte_strides, strict=True)
        )

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def layout_obstacle(self) -> str | None:
        """Why no tensor can be a view of this, if so."""
        if self.read_only:
            return "it is read-only"
        if self.big_endian:
            return "it is big-endian"
        if any(stride < 0 for stride in self.byte_strides):
            return "it has negative strides"
        # Kernels load a complex number in one access, but the CPU needs only its parts aligned.
        alignment = self.dtype.itemsize // (2 if self.dtype.is_complex and uses_host_memory() else 1)
        if self.address % alignment or any(stride % self.dtype.itemsize for stride in self.byte_strides):
            return "its elements are not aligned"
        return None

    def view(self, device: int) -> torch.Tensor:
        strides = [stride // self.dtype.itemsize for stride in self.byte_strides]
        return self._bytes(device).view(self.dtype).as_strided(self.shape, strides)

    def copy(self, device: int) -> torch.Tensor:
        """A contiguous copy, whatever the layout: it moves bytes, with each number's bytes as one more dimension."""
        width = self.dtype.itemsize // (2 if self.dtype.is_complex else 1)
        shape = (*self.shape, self.dtype.itemsize // width, width)
        source = self._bytes(self.device).as_strided(shape, (*map(abs, self.byte_strides), width, 1))
        backwards = [dim for dim, stride in enumerate(self.byte_strides) if stride < 0] + [-1] * self.big_endian
        result = torch.empty(shape, dtype=torch.uint8, device=torch.device("mydev", device))
        result.copy_(source.flip(backwards) if backwards else source)
        return result.view(-1).view(self.dtype).view(self.shape)

    def _bytes(self, device: int | None) -> torch.Tensor:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.byte_strides, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return _C.borrow_bytes(start, sum(map(abs, reaches)) + self.dtype.itemsize, device, self.owner)


def describe(obj: Any) -> ForeignArray:
    """Also makes the current stream wait for the work that is producing the array."""
    if type(obj).__name__ == "PyCapsule":
        return _from_capsule(obj)
    # NumPy's interface says more than its DLPack does, which refuses some arrays that can still be copied.
    if interface := getattr(obj, "__array_interface__", None):
        return _from_interface(obj, interface, on_gpu=False)
    if hasattr(obj, "__dlpack__"):
        return _from_capsule(_request_capsule(obj))
    if interface := getattr(obj, "__cuda_array_interface__", None):
        return _from_interface(obj, interface, on_gpu=True)
    raise TypeError(
        f"as_tensor(): {type(obj).__name__} offers neither DLPack nor an array interface. "
        'Build a tensor with torch.tensor(data, device="mydev").'
    )


def _require_gpu_engine() -> None:
    if uses_host_memory():
        raise BufferError("as_tensor(): the array is on a GPU, but mydev runs on the host engine. Copy it to the host.")


def _contiguous_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _host_device(address: int) -> int | None:
    return _C.device_of_address(address) if uses_host_memory() else None


def _request_capsule(obj: Any) -> object:
    kind, index = obj.__dlpack_device__()
    options = {}
    if kind in _GPU_TYPES:
        _require_gpu_engine()
        options["stream"] = current_stream_number(index)
    try:
        return obj.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # A producer from before DLPack 1.0.
        return obj.__dlpack__(**options)


def _from_capsule(capsule: object) -> ForeignArray:
    fields = _C.open_dlpack(capsule)
    kind, device = fields["device"]
    if kind in _HOST_TYPES:
        device = _host_device(fields["address"])
    elif kind in _GPU_TYPES:
        _require_gpu_engine()
    elif kind != DLDeviceType.kDLExtDev or _C.device_of_address(fields["address"]) != device:
        raise BufferError(f"as_tensor(): mydev cannot reach DLPack device type {kind}. Copy the array to the host.")
    dtype, shape = fields["dtype"], tuple(fields["shape"] or ())
    strides = tuple(stride * dtype.itemsize for stride in fields["strides"] or _contiguous_strides(shape, 1))
    return ForeignArray(fields["owner"], fields["address"], dtype, shape, strides, device, fields["read_only"])


def _from_interface(owner: Any, interface: dict[str, Any], on_gpu: bool) -> ForeignArray:
    if interface.get("mask") is not None or any(kind.__name__ == "MaskedArray" for kind in type(owner).__mro__):
        raise BufferError("as_tensor(): a tensor has no mask, so hidden values would show. Fill them in first.")
    typestr, shape = interface["typestr"], tuple(interface["shape"])
    if typestr[1:] not in DTYPE_OF_TYPESTR:
        raise TypeError(f"as_tensor(): PyTorch has no dtype for '{typestr}'. Convert the array to numbers first.")
    if not isinstance(interface.get("data"), tuple):
        raise TypeError(f"as_tensor(): {type(owner).__name__} does not give its address. Wrap it in numpy.asarray().")
    dtype = DTYPE_OF_TYPESTR[typestr[1:]]
    address, read_only = interface["data"]
    device = _gpu_device(address, interface.get("stream")) if on_gpu else _host_device(address)
    strides = tuple(interface.get("strides") or _contiguous_strides(shape, dtype.itemsize))
    # A NumPy scalar describes a temporary array, which only the interface keeps alive.
    owners = (owner, interface)
    return ForeignArray(owners, address, dtype, shape, strides, device, read_only, big_endian=typestr[0] == ">")


def _gpu_device(address: int, stream: int | None) -> int | None:
    _require_gpu_engine()
    if not address:
        return None
    device = _C.device_of_address(address)
    assert device is not None
    if stream is not None:
        streams.current_stream(device).wait_stream(stream_with_number(stream, device))
    return device
