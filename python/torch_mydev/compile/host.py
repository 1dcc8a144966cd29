"""On the host engine, Inductor's own C++ runs on the device's memory. The tensors stay mydev tensors throughout."""

import functools
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codegen.cpp import CppScheduling

from torch_mydev._compat import has_side_streams


class HostScheduling(CppScheduling):
    def codegen_node(self, node: Any) -> None:
        # Inductor takes this setting for the generator of any device that it does not know, and infers dtypes by it.
        with config.patch(cuda_backend="cpp"):
            super().codegen_node(node)

    def ready_to_flush(self) -> bool:
        return self._orders_streams or super().ready_to_flush()

    @functools.cached_property
    def _orders_streams(self) -> bool:
        """Inductor gathers loops into one kernel, which it would launch on the wrong side of a wait."""
        return has_side_streams(self.scheduler) or any(node.get_device() is None for node in self.scheduler.nodes)


def has_own_kernels() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def prefers_channels_first(convolution: torch.fx.Node) -> bool:
    """Whether our own kernel would take it. That is faster than oneDNN's, which likes channels last."""
    *_, transposed, _, groups = convolution.args
    is_dense_float = convolution.meta["val"].dtype == torch.float32 and not transposed and groups == 1
    return bool(is_dense_float) and has_own_kernels()
