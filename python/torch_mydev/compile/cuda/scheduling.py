"""Turns each group of nodes that Inductor has fused into a kernel, and decides which kernels share a launch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._inductor.codegen.common import BackendFeature
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.simd_kernel_features import SIMDKernelFeatures
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from torch_mydev._compat import has_side_streams, size_hint
from torch_mydev.compile.cuda.kernel import CudaKernel
from torch_mydev.compile.cuda.launch import write_launch

# A kernel of up to this many elements takes about as long as a launch does. It waits for others to share one with.
_SMALL_KERNEL = 1 << 16
# Bounds a shared launch's time to compile, and keeps its parameters within 4 KiB.
_MAX_SHARED_PARAMETERS = 128
_PARAMETERS_OF_A_SINK = 3


class _SharedLaunch:
    def __init__(self) -> None:
        self.kernels: list[CudaKernel] = []
        self.operations: set[str] = set()
        self.room = _MAX_SHARED_PARAMETERS

    def add(self, node: Any, kernel: CudaKernel) -> None:
        self.kernels.append(kernel)
        self.operations.update(node.get_operation_names())
        self.room -= _parameter_count(kernel)


def _parameter_count(kernel: CudaKernel) -> int:
    return len(kernel.args.python_argdefs()[0]) + _PARAMETERS_OF_A_SINK * len(kernel.ops.sinks)


class CudaScheduling(SIMDScheduling):
    kernel_type = CudaKernel

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._waiting: list[_SharedLaunch] = []

    @classmethod
    def get_backend_features(cls, device: torch.device) -> OrderedSet[BackendFeature]:
        # Without the features for them, scans, sorts and searches run as eager ops.
        return OrderedSet(
            [BackendFeature.INPLACE_BUFFERS, BackendFeature.MASKED_SCATTER_WITH_INDEX, BackendFeature.TUPLE_REDUCTION]
        )

    @classmethod
    def get_tiling_and_scores(
        cls, node_schedule: Any, numel: sympy.Expr, reduction_numel: sympy.Expr = sympy.S.One, *_: Any, **__: Any
    ) -> tuple[dict[str, sympy.Expr], None]:
        return cls.create_tiling([numel], [reduction_numel]), None

    def codegen_node(self, node: Any) -> None:
        nodes = [part for part in node.get_nodes() if part.get_name() not in self.scheduler.removed_ops]
        if not nodes:
            return
        kernel = self._generate(nodes)
        if size_hint(kernel.count * kernel.row_length) <= _SMALL_KERNEL and self._can_wait:
            self._earliest_launch_for(node, kernel).add(node, kernel)
            return
        self.flush()
        self._launch([kernel])
        self.scheduler.free_buffers()

    def flush(self) -> None:
        """Inductor calls this before anything that is not a kernel of ours, and frees buffers after it."""
        for launch in self._waiting:
            self._launch(launch.kernels)
        self._waiting.clear()

    @functools.cached_property
    def _can_wait(self) -> bool:
        """An op with no device, such as a print, comes with no flush, yet buffers are freed after it."""
        is_unannounced = any(node.is_extern() and node.get_device() is None for node in self.scheduler.nodes)
        return not is_unannounced and not has_side_streams(self.scheduler)

    def _earliest_launch_for(self, node: Any, kernel: CudaKernel) -> _SharedLaunch:
        earliest, needed = None, _parameter_count(kernel)
        predecessors = {*node.ancestors, *self._readers_of_reused_memory(kernel)}
        for launch in reversed(self._waiting):
            if not launch.operations.isdisjoint(predecessors):
                break
            if launch.room >= needed:
                earliest = launch
        if earliest is None:
            self._waiting.append(earliest := _SharedLaunch())
        return earliest

    def _readers_of_reused_memory(self, kernel: CudaKernel) -> Iterator[str]:
        """A result may overwrite an input, of which dependencies do not tell. Its users include those of its views."""
        for name in kernel.inplace_update_buffers.values():
            buffer = self.scheduler.name_to_donated_buffer.get(name) or self.scheduler.name_to_buf[name]
            yield from (user.get_name() for user in buffer.users)

    def _generate(self, nodes: Sequence[Any]) -> CudaKernel:
        _, (count, row_length) = max(nodes, key=lambda node: node.is_reduction()).group
        schedule = self.generate_node_schedule(nodes, count, row_length)
        features = SIMDKernelFeatures(schedule, count, row_length)
        kernel = CudaKernel(self.create_tiling([count], [row_length]), features=features)
        self.codegen_node_schedule_with_kernel(schedule, kernel)
        return kernel

    def _launch(self, kernels: Sequence[CudaKernel]) -> None:
        name, arguments = write_launch(kernels)
        self.codegen_comment([node for kernel in kernels for node in kernel.features.scheduler_nodes()], name)
        V.graph.wrapper_code.launch(name, arguments)
