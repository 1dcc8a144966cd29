"""AOTInductor: the C++ around the kernels. It reaches the plugin through torch_ext/compile/aot_model.h."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
from torch._inductor.ir import TensorBox
from torch._inductor.virtualized import V

from torch_mydev.device._utils import uses_host_memory
from torch_mydev.patches import Function, patch

_SHIM = re.compile(r"\baoti_torch_mydev_(\w+)\(")


@patch("torch._inductor.cpp_builder:get_cpp_torch_device_options", feature="AOTInductor")
def _find_our_headers(original: Function, device_type: str, *args: Any, **kwargs: Any) -> Any:
    options = original(device_type, *args, **kwargs)
    if device_type == "mydev":
        _, include_dirs, flags, *_ = options
        include_dirs.append(str(Path(__file__).parents[1] / "include" / "torch_mydev"))
        flags.append("fwrapv")  # Signed integers wrap around, as they do in eager ops.
    return options


def _c_string(text: str | None) -> str:
    if text is None:
        return "nullptr"
    return '"{}"'.format(re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % ord(match[0]), text.encode()).decode())


def _op_of_shim(shim: str) -> torch._ops.OpOverload:
    name = re.sub(r"_v\d+$", "", shim)
    splits = [(name[: mark.start()], name[mark.end() :]) for mark in re.finditer("_", name)]
    for op, overload in [(name, "default"), *reversed(splits)]:
        for namespace in (torch.ops.aten, torch.ops.mydev):
            if op and hasattr(namespace, op) and overload in getattr(namespace, op).overloads():
                return getattr(getattr(namespace, op), overload)
    raise NotImplementedError(f"AOTInductor cannot call {shim} on mydev. Use torch.compile.")


class AotWrapper(CppWrapperCpu):
    def __init__(self) -> None:
        self.device = "mydev"
        super().__init__()

    @staticmethod
    def create(*_: Any, **__: Any) -> "AotWrapper":
        return AotWrapper()

    def add_device_include(self, device: str) -> None:
        """Our header has the CPU's, and must come before it."""
        if self.included_devices or V.graph.is_const_graph:
            return
        self.included_devices.add(device)
        package = f"torch_mydev::aot::kInterfaceVersion, {str(uses_host_memory()).lower()}, nullptr"
        self.header.writeline("#include <torch_ext/compile/aot_model.h>")
        self.header.writeline(f"torch_mydev::aot::Package torch_mydev_package = {{{package}}};")

    def codegen_model_constructor(self) -> None:
        """The loader can only name the CPU, with our device's index."""
        super().codegen_model_constructor()
        closing = self.prefix._lines.pop()
        self.prefix.writelines(["    device_type_ = aoti_torch_device_type_privateuse1();", closing])

    def codegen_device(self, device: torch.device) -> str:
        if device.type != "mydev":
            return super().codegen_device(device)
        self.used_cached_devices.add("privateuse1")
        return f"cached_torch_device_type_privateuse1, {self._index(device.index)}"

    def codegen_device_idx(self, device: torch.device, device_id: str) -> str:
        return device_id.strip()

    def _index(self, index: int | None) -> str:
        """The model's first device is wherever it is loaded."""
        is_first = index is None or index == next(iter(V.graph.device_idxs), index)
        return "this->device_idx_" if is_first else str(index)

    def describe_kernel(self, function: str, signature: str, messages: Sequence[str | None], source: str) -> str:
        texts = ", ".join(map(_c_string, messages))
        lines = "".join(f"\n    {_c_string(line)}" for line in source.splitlines(keepends=True))
        return f'"{function}", "{signature}", {{{texts}}},{lines}'

    def define_kernel(self, kernel_name: str, kernel_body: str, *args: Any, **kwargs: Any) -> None:
        if uses_host_memory() or "cpp_definition" in kwargs:
            super().define_kernel(kernel_name, kernel_body, *args, **kwargs)
            return
        self.header.splice(
            f"static const auto& {kernel_name}() {{\n"
            f"  static const torch_mydev::aot::CudaKernel kernel({kernel_body});\n"
            "  return kernel;\n}\n"
        )

    def launch(self, kernel: str, arguments: Sequence[str]) -> None:
        index, blocks, *operands = arguments
        self.generate_kernel_call(f"{kernel}().Launch", [self._index(int(index)), blocks, *operands], triton=False)

    def _generate_kernel_call_helper(self, kernel: str, arguments: Any, **options: Any) -> None:
        if not kernel.endswith(".Launch"):
            super()._generate_kernel_call_helper(kernel, arguments, **options)
            return
        index, blocks, *operands = arguments
        self.writeline(f"{kernel}({index}, {blocks}, {{{', '.join(operands)}}});")

    def val_to_arg_str_for_prim_type(self, val: Any, type_: Any) -> str:
        return _c_string(val) if isinstance(val, str) else super().val_to_arg_str_for_prim_type(val, type_)

    def restride(self, name: str, strides: Sequence[Any]) -> None:
        self.writeline(f"torch_mydev::aot::Restride({name}, {{{', '.join(map(self.codegen_sizevar, strides))}}});")

    def codegen_subgraph_prefix(self, subgraph: Any, *args: Any, **kwargs: Any) -> None:
        """An exported torch.cond may get its operands in another layout than its branches were compiled for."""
        super().codegen_subgraph_prefix(subgraph, *args, **kwargs)
        for name, operand in subgraph.graph.graph_inputs.items():
            if isinstance(operand, TensorBox):
                self.restride(name, operand.get_stride())

    def generate_fallback_kernel_with_runtime_lookup(
        self, buf_name: str, python_kernel_name: str, get_args: Any, op: Any, *args: Any, **kwargs: Any
    ) -> None:
        # PyTorch's proxy executor would turn a device into the CPU or CUDA, and an empty list of sizes into None.
        takes_device = op.namespace == "aten" and any("Device" in str(item.type) for item in op._schema.arguments)
        if takes_device or op.name().startswith("mydev::_flex_attention"):
            self.generate_fallback_kernel(V.graph.get_buffer(buf_name))
            return
        super().generate_fallback_kernel_with_runtime_lookup(
            buf_name, python_kernel_name, get_args, op, *args, **kwargs
        )

    def generate(self, is_inference: bool) -> Any:
        self.src_to_kernel.clear()  # The model would get a handle for each, as for Triton's.
        code, *others = super().generate(is_inference)
        if V.graph.is_const_graph:
            return code, *others
        definitions = "".join(map(_define_shim, sorted(set(_SHIM.findall(code.value)))))
        return type(code)(definitions + code.value, code.line_map), *others


def _define_shim(shim: str) -> str:
    schema = _op_of_shim(shim)._schema
    call = f'torch_mydev::aot::CallOp("{schema.name}", "{schema.overload_name}", {{__VA_ARGS__}})'
    return f"#define aoti_torch_mydev_{shim}(...) {call}\n"
