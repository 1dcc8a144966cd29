"""What the Python code that Inductor writes for mydev calls."""

from collections.abc import Sequence

import torch
from torch._C._dynamo.guards import assert_size_stride

from torch_mydev._C import GeneratedKernel, empty_strided_mydev
from torch_mydev.compile.counters import with_counters
from torch_mydev.compile.cuda.teams import column_team_size, row_team_size
from torch_mydev.compile.host_trace import traced
from torch_mydev.compile.loop_kernels import compile_host
from torch_mydev.compile.replay import Replayed, never_captured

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


def with_strides(tensor: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], op: str) -> torch.Tensor:
    """An eager op's result, in the layout that PyTorch's meta function foretold and the next kernel expects."""
    try:
        assert_size_stride(tensor, sizes, strides, op)
    except AssertionError:
        if tensor.shape != sizes:
            raise
        return tensor.new_empty_strided(sizes, strides).copy_(tensor)
    return tensor
