"""What the Python code that Inductor writes for mydev calls."""

from collections.abc import Callable, Sequence

import torch
from torch._C._dynamo.guards import assert_size_stride

from torch_mydev._C import GeneratedKernel, empty_strided_mydev
from torch_mydev.compile.cuda.teams import column_team_size, row_team_size
from torch_mydev.compile.replay import Replayed

__all__ = [
    "GeneratedKernel",
    "Replayed",
    "column_team_size",
    "empty_strided_mydev",
    "launch_host",
    "row_team_size",
    "with_strides",
]


def launch_host(kernel: Callable[..., None], *arguments: torch.Tensor | int | float) -> None:
    """Every call of a generated C++ kernel on the host engine's memory."""
    kernel(*arguments)


def with_strides(tensor: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], op: str) -> torch.Tensor:
    """An eager op's result, in the layout that PyTorch's meta function foretold and the next kernel expects."""
    try:
        assert_size_stride(tensor, sizes, strides, op)
    except AssertionError:
        if tensor.shape != sizes:
            raise
        return tensor.new_empty_strided(sizes, strides).copy_(tensor)
    return tensor
