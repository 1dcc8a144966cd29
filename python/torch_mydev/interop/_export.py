"""A mydev tensor as other libraries want to see it."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_mydev import _C
from torch_mydev.device import streams
from torch_mydev.device._utils import uses_host_memory
from torch_mydev.interop._protocols import TYPESTR_OF_DTYPE, current_stream_number, stream_with_number

_NO_SYNCHRONIZATION = -1


class ExportedTensor:
    """A view of a tensor's memory with DLPack and an array interface: NumPy's on the host engine, else CUDA's."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = _C.exported_alias(tensor)

    def __repr__(self) -> str:
        return f"<exported {self.tensor.dtype} tensor of shape {tuple(self.tensor.shape)} on {self.tensor.device}>"

    def __dlpack_device__(self) -> tuple[DLDeviceType, int]:
        return (DLDeviceType.kDLCPU, 0) if uses_host_memory() else (DLDeviceType.kDLCUDA, self.tensor.device.index)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        place = self.__dlpack_device__()
        versioned = max_version is not None and max_version[0] >= 1
        to_capsule = torch._C._to_dlpack_versioned if versioned else torch._C._to_dlpack
        if dl_device is not None and tuple(dl_device) != place:
            if dl_device[0] != DLDeviceType.kDLCPU or copy is False:
                raise BufferError(f"{self} cannot be shared with DLPack device {dl_device}. Move the tensor first.")
            return to_capsule(self.tensor.cpu())
        tensor = self.tensor.clone() if copy else self.tensor
        if not uses_host_memory() and stream != _NO_SYNCHRONIZATION:
            stream_with_number(stream, tensor.device).wait_stream(streams.current_stream(tensor.device))
        capsule = to_capsule(tensor)
        _C.set_dlpack_device(capsule, *place)
        return capsule

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not uses_host_memory():
            raise AttributeError("NumPy cannot read the memory of a GPU. Copy it with tensor.cpu().")
        return self._interface()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if uses_host_memory():
            raise AttributeError("The host engine's memory is not CUDA memory. Use NumPy's protocols or DLPack.")
        return {**self._interface(), "stream": current_stream_number(self.tensor.device)}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # NumPy comes here only without __array_interface__, and would otherwise make an array of one object.
        raise TypeError(f"NumPy cannot read {self}, which is in the memory of a GPU. Copy it with tensor.cpu().")

    def _interface(self) -> dict[str, Any]:
        tensor = self.tensor
        if tensor.dtype not in TYPESTR_OF_DTYPE:
            raise TypeError(f"The array interface has no {tensor.dtype}. Use DLPack, or view the tensor as integers.")
        byte_strides = tuple(stride * tensor.itemsize for stride in tensor.stride())
        return {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": ("|" if tensor.itemsize == 1 else "<") + TYPESTR_OF_DTYPE[tensor.dtype],
            "data": (tensor.data_ptr() if tensor.numel() else 0, False),
            "strides": None if tensor.is_contiguous() else byte_strides,
        }


def export(tensor: torch.Tensor) -> ExportedTensor:
    """Offers a tensor's memory to NumPy, CuPy, Numba or any consumer of DLPack. Only that consumer may copy."""
    if not isinstance(tensor, torch.Tensor) or tensor.device.type != "mydev":
        what = f"a tensor on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f'export(): expected a mydev tensor, but got {what}. Move it with .to("mydev").')
    if tensor.requires_grad:
        raise BufferError("export(): autograd would not see what others write. Export tensor.detach().")
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("export(): the tensor is lazily conjugated or negated. Call .resolve_conj().resolve_neg().")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise BufferError("export(): only strided tensors can be shared. Export .values(), or use to_awkward().")
    if uses_host_memory() and streams.is_current_stream_capturing():
        raise RuntimeError(
            "export(): what another library does with the host's memory cannot be recorded during graph capture. Put "
            "that work in a custom op, defined before the capture."
        )
    return ExportedTensor(tensor)
