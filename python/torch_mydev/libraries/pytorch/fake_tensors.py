"""Gives fake tensors the layouts of real ones. Tracing and export use them before Inductor is imported, if ever."""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from torch_mydev.patches import Function, patch


def register() -> None:
    @patch("torch._C:_conv_determine_backend_memory_format", feature="tracing channels-last convolutions")
    def _(original: Function, input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        """PyTorch takes every external device's convolution to be contiguous."""
        if input.device.type != "mydev":
            return original(input, weight, backend)
        layout = suggest_memory_format(input)
        return suggest_memory_format(weight) if layout == torch.contiguous_format else layout
