"""nn.DataParallel. PyTorch's copies between devices are written for CUDA, and so is the autocast of its threads."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._utils import _handle_complex

from torch_mydev import device as mydev
from torch_mydev.device._utils import DeviceLike, hidden, is_redirected, ordinal
from torch_mydev.libraries.pytorch.first_use import is_in_use
from torch_mydev.patches import Function, patch

_FEATURE = "nn.DataParallel"


def register() -> None:
    module, comm = "torch.nn.parallel.data_parallel", "torch.nn.parallel.comm"
    patch(f"{module}:DataParallel.__init__", feature=_FEATURE)(_wait_for_mydev)
    patch(f"{module}:DataParallel.forward", feature=_FEATURE)(_follow_the_module)
    patch(f"{module}:parallel_apply", feature=_FEATURE)(_apply_with_autocast)
    patch("torch.nn.parallel:parallel_apply", feature=_FEATURE)(_apply_with_autocast)
    patch(f"{comm}:broadcast", feature=_FEATURE)(_broadcast)
    patch(f"{comm}:broadcast_coalesced", feature=_FEATURE)(_broadcast_each)
    patch(f"{comm}:scatter", feature=_FEATURE)(_scatter)
    patch(f"{comm}:gather", feature=_FEATURE)(_gather)
    patch("torch.cuda.nccl:is_available", feature=_FEATURE)(_sum_without_nccl)


def _any_on_mydev(tensors: Iterable[Tensor]) -> bool:
    return any(tensor.is_mydev for tensor in tensors)  # type: ignore[attr-defined]


def _is_on_mydev(module: Any) -> bool:
    is_module = isinstance(module, torch.nn.Module)
    return is_module and _any_on_mydev(itertools.chain(module.parameters(), module.buffers()))


def _device(name: DeviceLike) -> torch.device:
    return torch.device("mydev", ordinal(name))


def _wait_for_mydev(
    original: Function, self: Any, module: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0
) -> None:
    """With no accelerator it runs the module where that is, and so it does until the module comes to mydev."""
    with hidden():
        original(self, module, device_ids, output_device, dim)
    if not self.device_ids:
        self._mydev_arguments = device_ids, output_device, dim
        if _is_on_mydev(module) or (device_ids and is_in_use()) or (is_redirected() and mydev.is_available()):
            _spread(self)


def _follow_the_module(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(self, "_mydev_arguments") and _is_on_mydev(self.module):
        _spread(self)
    return original(self, *args, **kwargs)


def _spread(parallel: Any) -> None:
    devices, output, parallel.dim = vars(parallel).pop("_mydev_arguments")
    parallel.device_ids = [ordinal(name) for name in devices or range(mydev.device_count())]
    parallel.output_device = parallel.device_ids[0] if output is None else -1 if output == -1 else ordinal(output)
    parallel.src_device_obj = _device(parallel.device_ids[0])
    if len(parallel.device_ids) == 1:
        parallel.module.to(parallel.src_device_obj)


def _apply_with_autocast(
    original: Function, modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None
) -> Any:
    if is_in_use() and torch.is_autocast_enabled("mydev"):
        dtype = torch.get_autocast_dtype("mydev")
        modules = [torch.autocast("mydev", dtype)(module.__call__) for module in modules]
    if devices is not None:
        devices = [ordinal(name) if getattr(name, "type", None) == "mydev" else name for name in devices]
    return original(modules, inputs, kwargs_tup, devices)


def _goes_to_mydev(source: Tensor, devices: Any, out: Sequence[Tensor] | None) -> bool:
    """False also for a call with both kinds of destination or neither, which PyTorch refuses."""
    if (devices is None) == (out is None):
        return False
    return _any_on_mydev([source, *(out or ())]) or (out is None and source.is_cpu and is_in_use())


def _copy_all(name: str, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    shapes = [[list(tensor.shape) for tensor in side] for side in (sources, targets)]
    if shapes[0] != shapes[1]:
        raise RuntimeError(f"{name}(): 'out' must have the shapes {shapes[0]}, but has {shapes[1]}.")
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _broadcast(original: Function, tensor: Tensor, devices: Any = None, *, out: Any = None) -> Any:
    if not _goes_to_mydev(tensor, devices, out):
        return original(tensor, devices, out=out)
    tensor = _handle_complex(tensor)
    if out is None:
        return [tensor.to(_device(name)) for name in devices]
    _copy_all("broadcast", [tensor] * len(out), out)
    return out


def _broadcast_each(original: Function, tensors: Sequence[Tensor], devices: Any, *args: Any, **kwargs: Any) -> Any:
    if not _any_on_mydev(tensors):
        return original(tensors, devices, *args, **kwargs)
    first, *others = map(_device, devices)
    if any(tensor.device != first for tensor in tensors):
        raise RuntimeError(f"broadcast_coalesced(): All tensors must be on devices[0], which is {first}.")
    tensors = [_handle_complex(tensor) for tensor in tensors]
    return [tensors, *([tensor.detach().to(device) for tensor in tensors] for device in others)]


def _scatter(
    original: Function,
    tensor: Tensor,
    devices: Any = None,
    chunk_sizes: Sequence[int] | None = None,
    dim: int = 0,
    streams: Any = None,
    *,
    out: Any = None,
) -> Any:
    if not _goes_to_mydev(tensor, devices, out) or (out is not None and chunk_sizes is not None):
        return original(tensor, devices, chunk_sizes, dim, streams, out=out)
    tensor = _handle_complex(tensor)
    if out is not None:
        _copy_all("scatter", tensor.split([target.size(dim) for target in out], dim), out)
        return tuple(out)
    if chunk_sizes is not None and len(chunk_sizes) != len(devices):
        raise RuntimeError(f"scatter(): 'chunk_sizes' must have one size for each of the {len(devices)} devices.")
    chunks = tensor.chunk(len(devices), dim) if chunk_sizes is None else tensor.split(list(chunk_sizes), dim)
    placed = []
    for chunk, name, stream in zip(chunks, devices, streams or itertools.repeat(None), strict=False):
        with stream or contextlib.nullcontext():
            placed.append(chunk.to(_device(name), non_blocking=True))
    return tuple(placed)


def _gather(original: Function, tensors: Any, dim: int = 0, destination: Any = None, *, out: Any = None) -> Any:
    tensors = list(tensors)
    if not _any_on_mydev(tensors) or (out is not None and destination is not None):
        return original(tensors, dim, destination, out=out)
    is_cpu = destination == -1 or str(destination) == "cpu"
    device = out.device if out is not None else "cpu" if is_cpu else _device(destination)
    whole = torch.cat([_handle_complex(tensor).to(device) for tensor in tensors], dim)
    if out is None:
        return whole
    _copy_all("gather", [whole], [out])
    return out


def _sum_without_nccl(original: Function, tensors: Sequence[Tensor]) -> bool:
    """It would warn at each backward pass that PyTorch has none."""
    return not _any_on_mydev(tensors) and original(tensors)
