"""Your own CUDA kernels, and a view of the compiler behind the built-in ones."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_mydev import _C

__all__ = ["Kernel", "compile_kernel", "compiler_counters", "compiler_log", "used_kernels"]


class Kernel:
    """What `compile_kernel` returns. It runs on any mydev device."""

    def __init__(self, source: str, name: str) -> None:
        self.name = name
        self._kernel = _C.Kernel(source, name)

    def __call__(
        self,
        grid: int | Sequence[int] = 1,
        block: int | Sequence[int] = 1,
        args: Sequence[Any] = (),
        shared_mem: int = 0,
        stream: torch.Stream | None = None,
    ) -> None:
        """Queues the kernel on `stream`, by default the current one of its tensors' device.

        A pointer takes a tensor or None, a number is converted to its parameter's type, and a struct takes bytes.
        `shared_mem` is the dynamic shared memory of a block, in bytes.
        """
        if not isinstance(args, list | tuple):
            raise TypeError(f"{self.name}(): args must be a list or a tuple, but got {type(args).__name__}.")
        self._kernel.launch(_dimensions(grid), _dimensions(block), args, shared_mem, stream)

    def __repr__(self) -> str:
        return f"<mydev kernel {self.name}>"


def _dimensions(size: int | Sequence[int]) -> Sequence[int]:
    return size if isinstance(size, Sequence) else (size,)


def compile_kernel(source: str, name: str) -> Kernel:
    """Compiles the `__global__` function `name`, such as "scale" or "ops::scale<float>", of the CUDA C++ `source`."""
    return Kernel(source, name)


def compiler_counters() -> dict[str, float]:
    """This process's "compiles", "disk_hits" and "compile_seconds"."""
    return _C.compiler_counters()


def used_kernels() -> list[tuple[str, str]]:
    """The built-in kernels that this process has used: for each, the source that declares it and its instantiation."""
    return _C.used_kernels()


def compiler_log(prelude: str, instantiation: str, architecture: int) -> str:
    """What ptxas says of such a kernel's registers and spills on `architecture`, such as 80 for sm_80."""
    return _C.compiler_log(prelude, instantiation, architecture)
