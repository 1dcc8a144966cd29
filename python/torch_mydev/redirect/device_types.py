"""Where PyTorch's Python code takes or gives a device type as text, which no torch.device translates."""

from typing import Any

import torch
from torch.profiler import ProfilerActivity

from torch_mydev.patches import Function, patch
from torch_mydev.redirect.cuda_module import device_count
from torch_mydev.redirect.viewers import VIEWERS, caller_sees_cuda, show


def register() -> None:
    feature = "mixed precision under the redirect"
    _translate("torch.amp.autocast_mode:autocast.__init__", "device_type", 1, feature)
    _translate("torch.amp.autocast_mode:_cast", "device_type", 1, feature)
    _translate("torch._library.custom_ops:_cast", "device_type", 1, feature)
    patch("torch.amp.grad_scaler:GradScaler.__init__", feature=feature)(_make_scaler)
    patch("torch.amp.grad_scaler:GradScaler.__getstate__", feature=feature)(_save_scaler)
    patch("torch.amp.grad_scaler:GradScaler.__setstate__", feature=feature)(_load_scaler)

    feature = "the profiler under the redirect"
    patch("torch.autograd.profiler:profile.__init__", feature=feature)(_make_profiler)
    for module in ("torch.profiler", "torch.profiler.profiler"):
        show(f"{module}:supported_activities", lambda known: known | {ProfilerActivity.CUDA}, feature=feature)

    feature = "Python kernels for 'CUDA' under the redirect"
    patch("torch.library:Library.impl", feature=feature)(_register_kernel)
    _translate("torch._library.custom_ops:CustomOpDef.register_kernel", "device_types", 1, feature)
    _translate("torch._library.custom_ops:CustomOpDef.set_kernel_enabled", "device_type", 1, feature)
    if torch.distributed.is_available():
        _register_distributed()


def _register_distributed() -> None:
    feature = "torch.distributed under the redirect"
    _translate("torch.distributed.device_mesh:DeviceMesh.__init__", "device_type", 1, feature)
    show("torch.distributed.device_mesh:DeviceMesh.device_type", _as_cuda, feature=feature)
    # DDP asks this name before it compresses to bfloat16. c10d asks its own before it touches PyTorch's NCCL classes.
    patch("torch.distributed:is_nccl_available", feature=feature)(lambda original: True)
    show("torch.distributed.distributed_c10d:is_nccl_available", lambda _: True, feature=feature)
    for module in ("torch.distributed", "torch.distributed.distributed_c10d"):
        show(f"{module}:get_backend", _as_nccl, feature=feature)
        show(f"{module}:get_backend_config", lambda text: text.replace("mydev:mydev", "cuda:nccl"), feature=feature)
        show(f"{module}:get_default_backend_for_device", _as_nccl, feature=feature)


def _as_mydev(device_type: Any) -> Any:
    if isinstance(device_type, list | tuple):
        return [_as_mydev(each) for each in device_type]
    return "mydev" if device_type == "cuda" else device_type


def _as_cuda(device_type: str) -> str:
    return "cuda" if device_type == "mydev" else device_type


def _as_nccl(backend: str) -> str:
    return "nccl" if backend in ("mydev", "mydev:mydev") else backend.replace("mydev:mydev", "cuda:nccl")


def _translate(target: str, parameter: str, position: int, feature: str) -> None:
    @patch(target, feature=feature)
    def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if parameter in kwargs:
            kwargs[parameter] = _as_mydev(kwargs[parameter])
        elif position < len(args):
            args = (*args[:position], _as_mydev(args[position]), *args[position + 1 :])
        return original(*args, **kwargs)


def _make_scaler(original: Function, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    # With no GPU to be seen, PyTorch disables a scaler for "cuda".
    original(self, _as_mydev(device) if device_count() else device, *args, **kwargs)


def _save_scaler(original: Function, self: Any) -> dict[str, Any]:
    return original(self) | {"_device": _as_cuda(self._device)}


def _load_scaler(original: Function, self: Any, state: dict[str, Any]) -> None:
    original(self, state | {"_device": _as_mydev(state["_device"])})


def _make_profiler(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        kwargs["use_device"] = "mydev"
    original(self, *args, **kwargs)


def _register_kernel(
    original: Function, self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any
) -> Any:
    is_the_programs = caller_sees_cuda() or VIEWERS[str(getattr(fn, "__module__", None))]
    if (dispatch_key or self.dispatch_key).endswith("CUDA") and is_the_programs:
        dispatch_key = (dispatch_key or self.dispatch_key).replace("CUDA", "PrivateUse1")
    return original(self, op_name, fn, dispatch_key, **options)
