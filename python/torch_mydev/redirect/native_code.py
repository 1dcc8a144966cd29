"""Says which library needs compiled CUDA code of its own. Each error keeps the class that its library may catch."""

import re
import sys
from typing import Any

from torch_mydev.patches import Function, patch

_NVIDIA_LIBRARY = re.compile(r"lib(cu[a-zA-Z]+|nv[a-zA-Z]+|nccl|c10_cuda|torch_cuda\w*)\.so")
_FEATURE = "naming a library that needs its own CUDA code"


def register() -> None:
    patch("importlib.machinery:ExtensionFileLoader.create_module", feature=_FEATURE)(_import_extension)
    patch("torch._ops:_Ops.load_library", feature=_FEATURE)(_load_library)
    patch("torch.utils.cpp_extension:_jit_compile", feature=_FEATURE)(_build_extension)
    patch("kernels._internals.backends:_backend", feature="keeping `kernels` from CUDA binaries", needs=["CPU"])(
        lambda original: sys.modules[original.__module__].CPU()
    )


def _explain(library: str) -> str:
    return (
        f'{library} needs compiled CUDA code of its own, which cannot run while "cuda" is redirected to mydev. '
        "Choose its plain PyTorch implementation, if it has one."
    )


def _import_extension(original: Function, self: Any, spec: Any) -> Any:
    try:
        return original(self, spec)
    except ImportError as error:
        if _NVIDIA_LIBRARY.search(str(error)):
            raise ImportError(f"{_explain(spec.name)} ({error})", name=error.name, path=error.path) from error
        raise


def _load_library(original: Function, self: Any, path: Any) -> None:
    try:
        original(self, path)
    except OSError as error:
        if _NVIDIA_LIBRARY.search(str(reason := error.__cause__ or error)):
            raise OSError(f"{_explain(str(path))} ({reason})") from error
        raise


def _build_extension(original: Function, name: str, sources: list[str], *args: Any, **kwargs: Any) -> Any:
    if any(str(source).endswith(".cu") for source in sources):
        raise RuntimeError(f"{_explain(f'The extension {name!r}')} torch.mydev.compile_kernel() runs CUDA C++.")
    return original(name, sources, *args, **kwargs)
