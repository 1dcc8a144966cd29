"""What Triton asks of a device."""

import contextlib
import contextvars
import re
from collections.abc import Iterator
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from torch_mydev import _C
from torch_mydev import device as mydev
from torch_mydev.device._utils import uses_host_memory
from torch_mydev.triton.launcher import Launcher

# Triton's names for values of CUdevice_attribute.
_ATTRIBUTES = {
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
    "sm_clock_rate": 13,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
}

_loading: contextvars.ContextVar[Any] = contextvars.ContextVar("loading")


@contextlib.contextmanager
def loading(kernel: Any) -> Iterator[None]:
    """A context in which `load_binary()` is called for this `CompiledKernel`."""
    token = _loading.set(kernel)
    try:
        yield
    finally:
        _loading.reset(token)


class _GuestIndex(int):
    """Triton keeps loaded kernels by the device's index, and those for cuda:0 must not serve for mydev:0."""

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _GuestIndex) and int(self) == int(other)


def _with_parameter_names(name: str, ptx: str, ir: str) -> str:
    """Adds the arguments' names to the PTX's parameters, whose numbers skip the constants, for reports of faults."""
    signature = re.search(r"tt\.func public .*", ir)
    names = dict(enumerate(re.findall(r"%([\w.]+): ", signature[0] if signature else "", re.ASCII)))
    # Two scratch pointers follow the arguments.
    if f"{name}_param_{len(names) + 1}\n" not in ptx:
        return ptx

    def rename(parameter: re.Match[str]) -> str:
        known = names.get(int(parameter[1]))
        return f"{parameter[0]}${known.replace('.', '_')}" if known else parameter[0]

    return re.sub(rf"\b{re.escape(name)}_param_(\d+)\b", rename, ptx)


def _without_lines_of_assembly(ptx: str) -> str:
    """Triton 3.9 numbers an operation's inline assembly as if its lines followed in the user's file."""
    return re.sub(r"(?s)// begin inline asm.*?// end inline asm", lambda asm: re.sub(r"\.loc\s.*", "", asm[0]), ptx)


class _Utils:
    @staticmethod
    def load_binary(name: str, cubin: bytes, shared_bytes: int, index: int) -> tuple[Any, Any, int, int, int]:
        """The module, the function, its registers, its spills and its most threads."""
        ptx = _loading.get().asm.get("ptx")
        if ptx is None:
            raise RuntimeError(
                f"{name}(): mydev needs the kernel's PTX. Unset TRITON_STORE_BINARY_ONLY, and empty Triton's cache."
            )
        ptx = _with_parameter_names(name, _without_lines_of_assembly(ptx), _loading.get().asm.get("ttgir", ""))
        kernel = _C.PrebuiltKernel(index, name, ptx, cubin)
        return kernel, kernel, kernel.registers, kernel.local_bytes // 4, kernel.max_threads

    @staticmethod
    def unload_module(module: int) -> None:
        """Another driver's kernel was collected while ours was the guest. Its module stays loaded."""

    @staticmethod
    def get_device_properties(index: int) -> dict[str, int]:
        return {name: _C.device_attribute(index, attribute) for name, attribute in _ATTRIBUTES.items()}

    @staticmethod
    def set_printf_fifo_size(size: int) -> None:
        _C.set_printf_buffer_bytes(-1, size)


class Driver(DriverBase):
    utils = _Utils()
    launcher_cls = Launcher
    get_device_capability = staticmethod(mydev.get_device_capability)
    set_current_device = staticmethod(mydev.set_device)

    def __init__(self, is_guest: bool) -> None:
        # Libraries that look for a device catch this class, which Triton raises when it has none.
        if uses_host_memory():
            raise RuntimeError(
                "Triton's kernels need mydev's CUDA engine, but this process runs the host engine. Without a GPU, set "
                "MYDEV_ENGINE=sim to run them on the simulator, or choose the library's plain PyTorch implementation."
            )
        self._index = _GuestIndex if is_guest else int

    @classmethod
    def is_active(cls) -> bool:
        return not uses_host_memory()

    def get_current_device(self) -> int:
        return self._index(_C.resolve_device(-1))

    def get_current_stream(self, index: int) -> int:
        return _C.stream_handle(index, _C.current_stream_id(index))

    def get_current_target(self) -> GPUTarget:
        major, minor = mydev.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("mydev", mydev.current_device())

    def get_device_interface(self) -> Any:
        return mydev

    def map_python_to_cpp_type(self, ty: str) -> str:
        from triton.backends.nvidia.driver import ty_to_cpp

        return ty_to_cpp(ty)

    def get_benchmarker(self) -> Any:
        from triton.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        """Writing it pushes a kernel's operands out of the L2 cache."""
        return torch.empty(2 * mydev.get_device_properties().L2_cache_size, dtype=torch.uint8, device="mydev")

    def clear_cache(self, cache: torch.Tensor) -> None:
        cache.zero_()
