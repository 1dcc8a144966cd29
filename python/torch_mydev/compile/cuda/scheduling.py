"""Turns each group of nodes that Inductor has fused into a kernel's source, and a call of it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch._inductor.codegen.common import BackendFeature, KernelArgs
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.simd_kernel_features import SIMDKernelFeatures
from torch._inductor.utils import IndentedBuffer, get_fused_kernel_name, get_kernel_metadata
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES
from torch_mydev.compile.cuda.kernel import CudaKernel
from torch_mydev.compile.cuda.teams import BLOCK_THREADS

_MAX_NAME_LENGTH = 80


class _Parameter(NamedTuple):
    declaration: str
    argument: str
    kind: str  # A letter of the launcher's signature: see torch_ext/compile/generated_kernel.h.


class CudaScheduling(SIMDScheduling):
    kernel_type = CudaKernel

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
        if nodes := [part for part in node.get_nodes() if part.get_name() not in self.scheduler.removed_ops]:
            self._launch(self._generate(nodes))

    def _generate(self, nodes: Sequence[Any]) -> CudaKernel:
        _, (count, row_length) = max(nodes, key=lambda node: node.is_reduction()).group
        schedule = self.generate_node_schedule(nodes, count, row_length)
        features = SIMDKernelFeatures(schedule, count, row_length)
        kernel = CudaKernel(self.create_tiling([count], [row_length]), features=features)
        self.codegen_node_schedule_with_kernel(schedule, kernel)
        return kernel

    def _launch(self, kernel: CudaKernel) -> None:
        wrapper = V.graph.wrapper_code
        nodes = list(kernel.features.scheduler_nodes())
        body = IndentedBuffer(initial_indent=1)
        with V.set_kernel_handler(kernel):
            kernel.write_body(body)
            parameters = list(_parameters(kernel.args, kernel))
            for node in nodes:
                node.mark_run()
        name = self._define(kernel, nodes, parameters, body)
        self.codegen_comment(nodes, name)
        arguments = [parameter.argument for parameter in parameters]
        wrapper.launch(name, [str(nodes[0].get_device().index), kernel.block_count(), *arguments])
        V.graph.removed_buffers |= kernel.removed_buffers
        V.graph.inplaced_to_remove |= kernel.inplaced_to_remove
        self.scheduler.free_buffers()

    def _define(self, kernel: CudaKernel, nodes: list[Any], parameters: list[_Parameter], body: IndentedBuffer) -> str:
        wrapper = V.graph.wrapper_code
        # With no number in it, so that the kernel cache serves equal kernels of different graphs.
        function = get_fused_kernel_name(nodes, "original_aten")[:_MAX_NAME_LENGTH]
        declarations = [parameter.declaration for parameter in parameters]
        declarations += [f"ErrorSink {name}" for name in kernel.ops.sinks.values()]
        lines = [
            *(f'#include "csrc/cuda/kernels/{header}"' for header in sorted(kernel.ops.headers)),
            "",
            "namespace mydev::device {",
            "template <bool kAligned>",
            f"__global__ void __launch_bounds__({BLOCK_THREADS}) {function}(",
            ",\n".join(f"        {declaration}" for declaration in declarations) + ") {",
            "    const uint32_t block = blockIdx.x;",
            body.getvalue() + "}",
            "}",
        ]
        source = "\n".join(lines)
        signature = "".join(parameter.kind for parameter in parameters)
        if V.graph.cpp_wrapper:
            definition = wrapper.describe_kernel(function, signature, list(kernel.ops.sinks), source)
        else:
            definition = (
                f"GeneratedKernel({function!r}, {signature!r}, {list(kernel.ops.sinks)!r}, r'''\n{source}\n''')"
            )
        if definition not in wrapper.src_to_kernel:
            name = wrapper.src_to_kernel[definition] = f"mydev_{function}_{wrapper.next_kernel_suffix()}"
            wrapper.define_kernel(name, definition, "\n".join(get_kernel_metadata(nodes, wrapper)))
        return wrapper.src_to_kernel[definition]


def _parameters(args: KernelArgs, kernel: CudaKernel) -> Iterator[_Parameter]:
    definitions, arguments, _, dtypes = args.python_argdefs()
    for definition, argument, dtype in zip(definitions, arguments, dtypes, strict=True):
        name = definition.name
        if isinstance(argument, sympy.Expr):
            cpp_type, kind = ("int64_t", "i") if argument.is_integer else ("double", "d")
            yield _Parameter(f"{cpp_type} {name}", V.graph.wrapper_code.codegen_sizevar(argument), kind)
        elif kernel.is_passed_by_value(argument):
            yield _Parameter(f"{TYPE_NAMES[dtype]} {name}", argument, "s")
        else:
            constness = "const " if args.input_buffers.get(argument) == name else ""
            restriction = "" if kernel.features.get_mutations() else " __restrict__"
            kind = "v" if name in kernel.ops.vector_pointers else "p"
            yield _Parameter(f"{constness}{TYPE_NAMES[dtype]}*{restriction} {name}", argument, kind)
    if team_size := kernel.dynamic_team_size():
        yield _Parameter("int64_t team_size", team_size, "i")
