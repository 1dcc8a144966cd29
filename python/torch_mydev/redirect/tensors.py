"""The methods, legacy types and saved forms of tensors that have "cuda" in their names."""

import copyreg
from types import ModuleType
from typing import Any

import torch

from torch_mydev.device._utils import DeviceLike
from torch_mydev.patches import Function, extend, patch, skip_own_frame
from torch_mydev.redirect.viewers import caller_sees_cuda

_TYPE_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
# Before PyTorch's own tag for an external device.
_TAG_PRIORITY = 18
_MYDEV = torch.device("mydev")
_base_type = torch._C.TensorBase.type
_default_is_cuda = False


class _TensorType(type):
    """The class of torch.cuda.FloatTensor and its like."""

    on_cpu: Any
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: DeviceLike = None) -> torch.Tensor:
        if len(args) != 1 or not isinstance(args[0], torch.Tensor):
            return cuda(cls.on_cpu(*args), device)
        if not isinstance(args[0], cls):
            raise TypeError(f"{cls.name}(): expected a tensor of that type, but got {args[0].type()}. Use .type().")
        return torch.ops.aten.alias(args[0])

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.type() in (cls.name, cls.name.replace("cuda", "mydev"))

    @property
    def name(cls) -> str:
        return f"torch.cuda.{cls.__name__}"


def _make_type(on_cpu: Any) -> _TensorType:
    fields = {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "layout": torch.strided, "is_cuda": True, "is_sparse": False}
    return _TensorType(on_cpu.__name__, (), {"__module__": "torch.cuda", **fields})


_TYPES = {made.name: made for made in (_make_type(getattr(torch, f"{name}Tensor")) for name in _TYPE_NAMES)}


def register() -> None:
    extend("torch:Tensor.cuda", feature="Tensor.cuda() under the redirect")(_replace_cuda)
    for storage in ("UntypedStorage", "TypedStorage"):
        patch(f"torch:{storage}.is_cuda", feature="storages under the redirect")(_is_storage_cuda)

    feature = "torch.cuda.FloatTensor and its like under the redirect"
    patch("torch:set_default_tensor_type", feature=feature)(_set_default_type)
    extend("torch:Tensor.type", feature=feature)(_replace_types)

    # Files say "cuda", so that they load without this package.
    torch.serialization.register_package(_TAG_PRIORITY, _tag, lambda storage, location: None)
    patch("torch:Tensor._reduce_ex_internal", feature="saving sparse tensors under the redirect")(_reduce_tensor)
    copyreg.pickle(torch.device, _reduce_device)


def cuda(
    self: torch.Tensor,
    device: DeviceLike = None,
    non_blocking: bool = False,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> torch.Tensor:
    target = _MYDEV if device is None else torch.device(device)
    if target.type != "mydev":
        raise RuntimeError(f"cuda(): Invalid device, must be cuda device, but got {target}.")
    return self.to(target, non_blocking=non_blocking, memory_format=memory_format)


def type_(self: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    if type(dtype) is torch.dtype and not options:
        return _base_type(self, dtype, non_blocking)
    if dtype is None:
        name = _base_type(self)
        return name.replace("mydev", "cuda") if "mydev" in name and caller_sees_cuda() else name
    if isinstance(legacy := _TYPES.get(dtype, dtype), _TensorType):
        return self.to(self.device if self.device.type == "mydev" else _MYDEV, legacy.dtype, non_blocking, **options)
    return _base_type(self, dtype, non_blocking, **options)


# Not wrapped as other patches are, which would double what they add to a call.
def _replace_cuda(module: ModuleType) -> None:
    skip_own_frame(cuda)
    module.Tensor.cuda = cuda


def _replace_types(module: ModuleType) -> None:
    skip_own_frame(type_)
    type_.__name__ = "type"
    module.Tensor.type = type_
    vars(module.cuda).update({legacy.__name__: legacy for legacy in _TYPES.values()})


def _set_default_type(original: Function, t: Any, /) -> None:
    global _default_is_cuda
    legacy = _TYPES.get(t, t)
    is_cuda = isinstance(legacy, _TensorType)
    original(legacy.on_cpu if is_cuda else t)
    if is_cuda or _default_is_cuda:
        torch.set_default_device(_MYDEV if is_cuda else None)
    _default_is_cuda = is_cuda


def _is_storage_cuda(original: Function, self: Any) -> bool:
    return original(self) or (self.device.type == "mydev" and caller_sees_cuda())


def _tag(storage: Any) -> str | None:
    return f"cuda:{storage.device.index}" if storage.device.type == "mydev" else None


def _reduce_tensor(original: Function, self: torch.Tensor, proto: int) -> Any:
    """A tensor without a storage of its own is saved as a CPU copy and its device's name."""
    rebuild, arguments, *rest = original(self, proto)
    if rebuild is torch._utils._rebuild_device_tensor_from_cpu_tensor:
        arguments = (*arguments[:2], arguments[2].replace("mydev", "cuda"), *arguments[3:])
    return rebuild, arguments, *rest


def _reduce_device(device: torch.device) -> tuple[Any, ...]:
    device_type = "cuda" if device.type == "mydev" else device.type
    return torch.device, (device_type,) if device.index is None else (device_type, device.index)
