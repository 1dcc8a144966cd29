"""On the host engine, Inductor's own C++ runs on the device's memory. The tensors stay mydev tensors throughout."""

import torch


def prefers_channels_first(convolution: torch.fx.Node) -> bool:
    """Whether our own kernel would take it. That is faster than oneDNN's, which likes channels last."""
    *_, transposed, _, groups = convolution.args
    is_dense_float = convolution.meta["val"].dtype == torch.float32 and not transposed and groups == 1
    return bool(is_dense_float) and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
