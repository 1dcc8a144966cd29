"""Triton's kernels on mydev tensors: its own compiler for CUDA, with a driver of ours. This file imports no Triton.

Triton has one active driver. Ours is that where no other finds a device. Beside another, such as torch.cuda's, ours is
a guest: it is active only on a thread that is launching a kernel on mydev tensors.
"""

import contextlib
import copy
import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from torch_mydev import _C
from torch_mydev import device as mydev
from torch_mydev.device._utils import is_redirected, uses_host_memory
from torch_mydev.patches import Function, patch

_FEATURE = "Triton's kernels on mydev"
_COMPILED = "Triton's kernels in torch.compile"


class _Thread(threading.local):
    guest: Any = None


_this_thread = _Thread()


def register() -> None:
    patch("triton.runtime.driver:_create_driver", feature=_FEATURE)(_create_driver)
    patch("triton.runtime.driver:DriverConfig.active", feature=_FEATURE)(_active_driver)
    for kernel in ("jit:JITFunction", "autotuner:Autotuner"):
        patch(f"triton.runtime.{kernel}.run", feature=_FEATURE)(_run)
    patch("triton.compiler.compiler:CompiledKernel._init_handles", feature=_FEATURE)(_load)
    patch("triton.compiler.compiler:CompiledKernel.__getitem__", feature=_FEATURE)(_bind_grid)
    patch("triton.compiler.compiler:CompiledKernel.__del__", feature=_FEATURE, is_optional=True)(_unload)
    for question in ("has_triton", "has_triton_tensor_descriptor_host_tma"):
        patch(f"torch.utils._triton:{question}", feature=_COMPILED)(_has_triton)
    patch("torch._inductor.ir:UserDefinedTritonKernel.codegen", feature=_COMPILED)(_write_launch)


@functools.cache
def _driver(*, is_guest: bool) -> Any:
    from torch_mydev.triton.driver import Driver

    return Driver(is_guest)


def _has_other_driver() -> bool:
    return any(backend.driver.is_active() for backend in sys.modules["triton.backends"].backends.values())


_is_guest = functools.cache(_has_other_driver)


def _holds_mydev(values: Iterable[Any]) -> bool:
    for value in values:
        tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
        if _holds_mydev(value) if isinstance(value, tuple) else getattr(tensor, "is_mydev", False):
            return True
    return False


@contextlib.contextmanager
def _as_guest() -> Iterator[None]:
    previous, _this_thread.guest = _this_thread.guest, _driver(is_guest=True)
    try:
        yield
    finally:
        _this_thread.guest = previous


def _create_driver(original: Function) -> Any:
    return original() if _has_other_driver() else _driver(is_guest=False)


def _active_driver(original: Function, self: Any) -> Any:
    return _this_thread.guest or original(self)


def _run(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_guest() and _holds_mydev((*args, *kwargs.values())):
        with _as_guest():
            return original(self, *args, **kwargs)
    return original(self, *args, **kwargs)


def _load(original: Function, self: Any) -> None:
    """Triton hands a driver only the CUBIN."""
    if self.module is not None:
        return
    from torch_mydev.triton.driver import loading

    with loading(self):
        original(self)


def _unload(original: Function, self: Any) -> None:
    """Triton would ask whichever driver is active now. Ours go with their last reference."""
    if not isinstance(getattr(self, "module", None), _C.PrebuiltKernel):
        original(self)


def _bind_grid(original: Function, self: Any, grid: Any) -> Any:
    """A kernel from `triton.compile()` or `warmup()` meets its tensors late. Another driver may have loaded it."""
    if not _is_guest():
        return original(self, grid)

    def launch(*args: Any, **kwargs: Any) -> Any:
        if not _holds_mydev(args):
            return original(self, grid)(*args, **kwargs)
        if not hasattr(self, "_on_mydev"):
            twin = copy.copy(self)
            twin.module = twin.function = twin._run = None
            self._on_mydev = twin
        with _as_guest():
            return original(self._on_mydev, grid)(*args, **kwargs)

    return launch


def _has_triton(original: Function, **options: bool) -> bool:
    """A program that has not asked for the device must not start it here."""
    if original(**options):
        return True
    is_in_use = (_C.has_started() or is_redirected()) and not _C.in_bad_fork() and mydev.is_available()
    return is_in_use and not uses_host_memory() and sys.modules["torch.utils._triton"].has_triton_package()


def _write_launch(original: Function, self: Any, wrapper: Any) -> None:
    if self.get_device().type != "mydev":
        return original(self, wrapper)
    from torch_mydev.triton.compiled import write_launch

    return write_launch(self, wrapper)
