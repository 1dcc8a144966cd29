"""The Python code around the kernels. Each allocation and launch names its device, so none needs a device guard."""

import ast
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codegen.common import DeviceOpOverrides
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.utils import IndentedBuffer, get_first_incompatible_cudagraph_node
from torch._inductor.virtualized import V

from torch_mydev.compile import runtime
from torch_mydev.compile.counters import counter_lines
from torch_mydev.compile.host_trace import tracing_lines
from torch_mydev.compile.loop_kernels import start_building
from torch_mydev.device._utils import uses_host_memory

_CPP_KERNEL = "async_compile.cpp_pybinding"


class _MydevLines(PythonWrapperCodegen):
    def launch(self, kernel: str, arguments: Sequence[str]) -> None:
        self.generate_kernel_call(kernel, arguments, triton=False)

    def define_kernel(self, kernel_name: str, kernel_body: str, *args: Any, **kwargs: Any) -> None:
        is_ours = V.graph.current_device is not None and V.graph.current_device.type == "mydev"
        if is_ours and kernel_body.startswith(_CPP_KERNEL):
            start_building(*ast.literal_eval(kernel_body.removeprefix(_CPP_KERNEL)))
            kernel_body = kernel_body.replace(f"{_CPP_KERNEL}(", "compile_host(async_compile, ", 1)
        super().define_kernel(kernel_name, kernel_body, *args, **kwargs)

    def _generate_kernel_call_helper(
        self, kernel: str, arguments: Any, *, device: torch.device, **options: Any
    ) -> None:
        if device.type != "mydev" or options.get("triton"):
            super()._generate_kernel_call_helper(kernel, arguments, device=device, **options)
        else:
            self.writeline(self.wrap_kernel_call(kernel, arguments))

    def make_allocation(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        shape: Any,
        stride: Any,
        allocation_shape: Any = None,
        is_pinned: bool = False,
    ) -> str:
        if device.type != "mydev":
            return super().make_allocation(name, device, dtype, shape, stride, allocation_shape, is_pinned)
        sizes, strides = self.codegen_python_shape_tuple(shape), self.codegen_python_shape_tuple(stride)
        padded = sizes if allocation_shape is None else self.codegen_python_shape_tuple(allocation_shape)
        line = f"{name} = empty_strided_mydev({padded}, {strides}, {dtype}, {device.index})"
        return line if padded == sizes else f"{line}.as_strided({sizes}, {strides})"


class _SubgraphWrapper(_MydevLines, SubgraphPythonWrapperCodegen):
    pass


class Wrapper(_MydevLines):
    @staticmethod
    def create(is_subgraph: bool, *subgraph: Any, **options: Any) -> PythonWrapperCodegen:
        return _SubgraphWrapper(*subgraph, **options) if is_subgraph else Wrapper()

    def write_header(self) -> None:
        super().write_header()
        self.imports.writeline(f"from {runtime.__name__} import {', '.join(runtime.__all__)}")

    def generate_end(self, result: IndentedBuffer) -> None:
        super().generate_end(result)
        if uses_host_memory():
            result.writelines(list(tracing_lines()))
        if any(V.graph.graph_inputs[name].get_device().type == "cpu" for name in V.graph.mutated_inputs):
            result.writeline("call = never_captured(call)")
        if config.triton.cudagraphs and _can_capture():
            result.writeline(f"call = Replayed(call, {_arguments_used_in_place()}, {next(iter(V.graph.device_idxs))})")
            result.writelines(list(counter_lines()))


def _can_capture() -> bool:
    """A replay would miss work on the CPU, and new values of CPU scalars."""
    is_on_one_device = set(V.graph.device_types) == {"mydev"} and len(V.graph.device_idxs) == 1
    return (
        is_on_one_device and not uses_host_memory() and get_first_incompatible_cudagraph_node(V.graph.orig_gm) is None
    )


def _arguments_used_in_place() -> list[int]:
    """What the graph writes, and what stays at one address: parameters, buffers and the forward pass's results."""
    if V.graph.is_backward:
        steady = [i for i, name in enumerate(V.graph.graph_input_names) if not name.startswith("tangents")]
    else:
        context = torch._guards.TracingContext.try_get()
        steady = context.fw_metadata.static_input_indices if context and context.fw_metadata else []
    return sorted({*steady, *V.graph.mutated_input_idxs})


class DeviceLines(DeviceOpOverrides):
    def set_device(self, device_idx: int) -> str:
        return f"torch.mydev.set_device({device_idx})"

    def synchronize(self) -> str:
        return "torch.mydev.synchronize()"

    def current_stream(self) -> str:
        return "torch.mydev.current_stream()"

    def device_guard(self, device_idx: int) -> str:
        return f"torch.mydev.device({device_idx})"
