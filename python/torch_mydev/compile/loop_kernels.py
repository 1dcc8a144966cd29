"""Builds Inductor's C++ for the host engine, with an entry point that needs no Python."""

import ctypes
from collections.abc import Sequence
from typing import Any

from torch._inductor.async_compile import AsyncCompile, get_compile_threads
from torch._inductor.codecache import CppPythonBindingsCodeCache, LambdaFuture

from torch_mydev._C import LoopKernel

# Signed integers wrap around as they do in eager ops. Inductor reports a division by zero through one global, which
# the GIL guards on the CPU. Our kernels get one of their own, and a lock.
_FLAGS = ("-fwrapv", "-Dinductor_cpu_integer_div_error_flag=mydev_division_flag")
_ENTRY = """
#include <mutex>
inline std::mutex mydev_division_mutex;
union Word {{ void* r; void* w; int64_t i; float f; }};
extern "C" void entry(const Word* words) {{
  const std::lock_guard<std::mutex> lock(mydev_division_mutex);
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
    submit = compiler.submit if get_compile_threads() > 1 else None
    library = _Libraries.load_async(source + _ENTRY.format(", ".join(arguments)), submit_fn=submit, extra_flags=_FLAGS)

    def load() -> LoopKernel:
        address = ctypes.cast(library().entry, ctypes.c_void_p).value
        assert address is not None
        return LoopKernel(address, "".join(map(_letter, parameter_types)))

    return LambdaFuture(load) if submit else load()
