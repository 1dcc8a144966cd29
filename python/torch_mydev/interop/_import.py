"""Other libraries' arrays as mydev tensors."""

from typing import Any

import torch

from torch_mydev.device._utils import DeviceLike, ordinal, uses_host_memory
from torch_mydev.interop._export import ExportedTensor
from torch_mydev.interop._foreign_array import describe


def must_copy(caller: str, obstacle: str | None, copy: bool | None) -> bool:
    """Whether to copy. Raises if the memory cannot be shared and the caller has not allowed a copy."""
    if obstacle is not None and copy is False:
        raise BufferError(f"{caller}(): the memory cannot be shared, because {obstacle}. Pass copy=None to copy it.")
    return obstacle is not None or bool(copy)


def _device_obstacle(source: int | None, target: int) -> str | None:
    if source is None:
        return None if uses_host_memory() else "it is on the host, and mydev runs on a GPU"
    return None if source == target else f"it is on another device, mydev:{source}"


def _target(source: int | None, device: DeviceLike) -> int:
    names_no_ordinal = device is None or (not isinstance(device, int) and torch.device(device) == torch.device("mydev"))
    return ordinal(source if names_no_ordinal else device)


def as_tensor(obj: Any, *, device: DeviceLike = None, copy: bool | None = False) -> torch.Tensor:
    """A mydev tensor over the memory of `obj`, which it keeps alive.

    `device` defaults to the one that holds the memory, or else to the current one. With `copy=False`, memory that
    cannot be shared raises BufferError; `None` copies it; `True` always copies.
    """
    if isinstance(obj, ExportedTensor):
        obj = obj.tensor.detach()
    if isinstance(obj, torch.Tensor) and obj.device.type == "mydev":
        target = _target(obj.device.index, device)
        copies = must_copy("as_tensor", _device_obstacle(obj.device.index, target), copy)
        return obj.to(torch.device("mydev", target), copy=copies)

    array = describe(obj)
    target = _target(array.device, device)
    if array.is_empty:
        return torch.empty(array.shape, dtype=array.dtype, device=torch.device("mydev", target))
    if must_copy("as_tensor", _device_obstacle(array.device, target) or array.layout_obstacle(), copy):
        return array.copy(target)
    return array.view(target)
