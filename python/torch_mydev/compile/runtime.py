"""What the Python code that Inductor writes for mydev calls."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import assert_size_stride
from torch._inductor.async_compile import AsyncCompile, get_compile_threads
from torch._inductor.codecache import CppPythonBindingsCodeCache, LambdaFuture

from torch_mydev._C import GeneratedKernel, empty_strided_mydev, launch_host
from torch_mydev.compile.cuda.teams import column_team_size, row_team_size
from torch_mydev.compile.replay import Replayed, never_captured

__all__ = [
    "GeneratedKernel",
    "Replayed",
    "column_team_size",
    "compile_host",
    "empty_strided_mydev",
    "launch_host",
    "never_captured",
    "row_team_size",
    "with_strides",
]


def compile_host(compiler: AsyncCompile, parameter_types: Sequence[str], source: str) -> Any:
    """As Inductor compiles for the CPU, but signed integers wrap around as they do in eager ops."""
    build = functools.partial(CppPythonBindingsCodeCache.load_pybinding_async, extra_flags=("-fwrapv",))
    if get_compile_threads() <= 1:
        return build(parameter_types, source)()
    return LambdaFuture(build(parameter_types, source, submit_fn=compiler.submit))


def with_strides(tensor: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], op: str) -> torch.Tensor:
    """An eager op's result, in the layout that PyTorch's meta function foretold and the next kernel expects."""
    try:
        assert_size_stride(tensor, sizes, strides, op)
    except AssertionError:
        if tensor.shape != sizes:
            raise
        return tensor.new_empty_strided(sizes, strides).copy_(tensor)
    return tensor
