"""Builds Inductor's C++ for the host engine, with an entry point that needs no Python."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from torch._inductor.async_compile import AsyncCompile, get_compile_threads
from torch._inductor.codecache import CppPythonBindingsCodeCache, LambdaFuture

from torch_mydev._C import LoopKernel

# Signed integers wrap around as they do in eager ops.
_FLAGS = ("-fwrapv",)
# Inductor reports a division by zero through this global, which the GIL guards on the CPU. Here each kernel has its
# own, and a lock.
_ERROR_FLAG = "inductor_cpu_integer_div_error_flag"
_ENTRY = """
#include <mutex>
union Word {{ void* r; void* w; int64_t i; float f; }};
extern "C" void entry(const Word* words) {{
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  kernel({});
}}
"""


class _Libraries(CppPythonBindingsCodeCache):
    """For its flags and its precompiled header."""

    @classmethod
    def _load_library_inner(cls, path: str, key: str) -> Any:
        return ctypes.CDLL(path)


def _letter(parameter_type: str) -> str:
    if parameter_type.endswith("*"):
        return "r" if parameter_type.startswith("const") else "w"
    return "f" if "float" in parameter_type else "i"


def compile_host(compiler: AsyncCompile, parameter_types: Sequence[str], source: str) -> LoopKernel | LambdaFuture:
    arguments = (f"static_cast<{name}>(words[{i}].{_letter(name)})" for i, name in enumerate(parameter_types))
    if _ERROR_FLAG in source:
        source += f'\nasm(".hidden {_ERROR_FLAG}");'
    submit = compiler.submit if get_compile_threads() > 1 else None
    library = _Libraries.load_async(source + _ENTRY.format(", ".join(arguments)), submit_fn=submit, extra_flags=_FLAGS)

    def load() -> LoopKernel:
        address = ctypes.cast(library().entry, ctypes.c_void_p).value
        assert address is not None
        return LoopKernel(address, "".join(map(_letter, parameter_types)))

    return LambdaFuture(load) if submit else load()


def start_building(parameter_types: Sequence[str], source: str) -> None:
    """While Inductor generates the graph's other kernels. compile_host() then finds this build."""
    if get_compile_threads() > 1:
        compile_host(AsyncCompile(), parameter_types, source)


@functools.cache
def start_preparing() -> None:
    """With empty caches, probing the C++ compiler and precompiling the header take as long as tracing a model does."""
    if get_compile_threads() > 1:
        # If this fails, so will the first kernel, with the message.
        AsyncCompile.submit(functools.partial(_Libraries.load_async, "", extra_flags=_FLAGS))
