"""What the Python code that Inductor writes for mydev calls."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import assert_size_stride
from torch._inductor.async_compile import AsyncCompile, get_compile_threads

from torch_mydev import _C
from torch_mydev._C import empty_strided_mydev
from torch_mydev.compile.counters import with_counters
from torch_mydev.compile.cuda.teams import column_team_size, row_team_size
from torch_mydev.compile.host_trace import traced
from torch_mydev.compile.loop_kernels import compile_host
from torch_mydev.compile.replay import Replayed, never_captured
from torch_mydev.device import current_device

__all__ = [
    "GeneratedKernel",
    "Replayed",
    "column_team_size",
    "compile_host",
    "empty_strided_mydev",
    "never_captured",
    "row_team_size",
    "traced",
    "with_counters",
    "with_strides",
]


class GeneratedKernel(_C.GeneratedKernel):
    """A graph's kernels are compiled side by side, from the moment that its code is loaded."""

    def __init__(self, *definition: Any) -> None:
        super().__init__(*definition)
        if get_compile_threads() > 1:
            # If this fails, so will the first launch, with the message.
            AsyncCompile.submit(functools.partial(self.compile, current_device()))


def with_strides(tensor: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], op: str) -> torch.Tensor:
    """An eager op's result, in the layout that PyTorch's meta function foretold and the next kernel expects."""
    try:
        assert_size_stride(tensor, sizes, strides, op)
    except AssertionError:
        if tensor.shape != sizes:
            raise
        return tensor.new_empty_strided(sizes, strides).copy_(tensor)
    return tensor
