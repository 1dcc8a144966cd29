"""Your own CUDA kernels, and a view of the compiler behind the built-in ones."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from torch_mydev import _C

__all__ = ["Kernel", "compile_kernel", "compiler_counters", "compiler_log", "used_kernels"]


class Kernel:
    """What `compile_kernel` returns. It runs on any mydev device."""

    def __init__(self, source: str, name: str, options: Sequence[str] = ()) -> None:
        self.name = name
        self._kernel = _C.Kernel(source, name, options)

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


def compile_kernel(
    source: str,
    name: str,
    compute_capability: str | None = None,
    cuda_include_dirs: Sequence[str | os.PathLike[str]] | None = None,
    nvcc_options: Sequence[str] | None = None,
) -> Kernel:
    """Compiles the `__global__` function `name`, such as "scale" or "ops::scale<float>", of the CUDA C++ `source`.

    Headers are looked for in `cuda_include_dirs`, and then in the CUDA toolkit. `nvcc_options` go to NVRTC.
    `compute_capability`, such as "90a", takes the place of the device's own.
    """
    folders = _texts("cuda_include_dirs", cuda_include_dirs)
    # NVRTC trims the blanks at the end of an option.
    options = [f"-I{folder}/" if folder[-1].isspace() else f"-I{folder}" for folder in map(os.path.abspath, folders)]
    options += _texts("nvcc_options", nvcc_options)
    if compute_capability is not None:
        options.append(f"-arch=sm_{compute_capability}")
    return Kernel(source, name, options)


def _texts(parameter: str, values: Sequence[str | os.PathLike[str]] | None) -> list[str]:
    values = () if values is None else values
    if not isinstance(values, list | tuple) or not all(isinstance(value, str | os.PathLike) for value in values):
        raise TypeError(f"compile_kernel(): {parameter} must be a list of strings, but got {values!r}.")
    texts = [os.fspath(value) for value in values]
    if any("\0" in text for text in texts):
        raise ValueError(f"compile_kernel(): {parameter} holds a NUL character: {values!r}.")
    return texts


def compiler_counters() -> dict[str, float]:
    """This process's "compiles", "disk_hits" and "compile_seconds"."""
    return _C.compiler_counters()


def used_kernels() -> list[tuple[str, str]]:
    """The built-in kernels that this process has used: for each, the source that declares it and its instantiation."""
    return _C.used_kernels()


def compiler_log(prelude: str, instantiation: str, architecture: int) -> str:
    """What ptxas says of such a kernel's registers and spills on `architecture`, such as 80 for sm_80."""
    return _C.compiler_log(prelude, instantiation, architecture)
