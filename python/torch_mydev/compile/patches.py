"""Where PyTorch's compiler names devices and has no hook. Each patch passes other devices' graphs straight through."""

from typing import Any

import sympy
import torch
from torch._inductor import config
from torch._inductor.ir import get_device_type
from torch._inductor.virtualized import V
from torch._prims_common import is_integer_dtype

from torch_mydev._compat import has_side_streams, inductor_setting
from torch_mydev.compile.host import prefers_channels_first
from torch_mydev.device._utils import uses_host_memory
from torch_mydev.patches import Function, patch


def _is_host(device_type: str | None) -> bool:
    return device_type == "mydev" and uses_host_memory()


@patch("torch._inductor.lowering:is_gpu", feature="compiling ops whose first operand is a CPU scalar")
def _compute_cpu_scalars_on_the_device(original: Function, device: str | None) -> bool:
    return device == "mydev" or original(device)


@patch(
    "torch._inductor.ir:ExternKernel.codegen_size_asserts", feature="compiling ops whose strides PyTorch mispredicts"
)
def _restride_instead_of_asserting(original: Function, self: Any, wrapper: Any) -> None:
    """Meta functions know the strides that CPU and CUDA kernels give, and must guess ours."""
    is_in_place = torch.Tag.inplace_view in getattr(self.op_overload, "tags", ())
    if get_device_type(self) != "mydev" or is_in_place or self.get_numel() == 0:
        return original(self, wrapper)
    name, sizes, strides = self.get_name(), self.get_size(), self.get_stride()
    if V.graph.cpp_wrapper:
        return wrapper.restride(name, strides)
    layout = f"{wrapper.codegen_shape_tuple(sizes)}, {wrapper.codegen_shape_tuple(strides)}"
    return wrapper.writeline(f"{name} = with_strides({name}, {layout}, {self.get_op_name()!r})")


@patch("torch._inductor.scheduler:device_need_guard", feature="side streams in compiled code")
def _declare_side_streams(original: Function, device: str) -> bool:
    """Inductor looks its streams up where it enters a device guard."""
    return has_side_streams(V.graph.scheduler) if device == "mydev" else original(device)


@patch("torch._inductor.index_propagation:IndexPropagation.propagate_sympy", feature="wrapping compiled aranges around")
def _wrap_ranges_around(original: Function, self: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Inductor does arithmetic on an arange with SymPy's unbounded integers."""
    result = original(self, name, args, kwargs)
    if "mydev" not in V.graph.device_types or not getattr(result, "is_symbolic", False) or result.value.is_constant():
        return result
    expression, dtype = result.value.expr, result.value.dtype
    if dtype == torch.int64:
        # Dynamic sizes have no bound, so only a huge constant is taken as a sign of overflow.
        fits = all(abs(number) < 2**31 for number in expression.atoms(sympy.Integer))
    else:
        limits = torch.iinfo(dtype) if is_integer_dtype(dtype) else None
        fits = limits is not None and self.statically_true((limits.min <= expression) & (expression <= limits.max))
    return result if fits else self.fallback(name, args, kwargs)


# The rest make Inductor choose for the host engine as it does for the CPU.


@patch("torch._inductor.lowering:get_constant_value", feature="exact division by constants in compiled code")
def _divide_without_a_reciprocal(original: Function, x: Any) -> Any:
    constant = original(x)
    return None if constant is not None and _is_host(get_device_type(constant)) else constant


@patch("torch._inductor.ir:is_cpu", feature="storing costly results in compiled host code")
def _keep_costly_results(original: Function, x: Any) -> bool:
    return original(x) or _is_host(get_device_type(x))


@patch("torch._inductor.scheduler:BaseSchedulerNode.is_cpu", feature="the CPU's order of loops in compiled host code")
def _keep_loop_order(original: Function, self: Any) -> bool:
    return original(self) or _is_host(get_device_type(self.get_device()))


@patch("torch._inductor.lowering:use_two_step_variance", feature="variance in two passes in compiled host code")
def _take_variance_in_two_passes(original: Function, x: Any, *args: Any, **kwargs: Any) -> bool:
    limit = inductor_setting("cpp.use_two_step_variance_threshold")
    if limit is None or not _is_host(get_device_type(x)):
        return original(x, *args, **kwargs)
    with config.patch(unroll_reductions_threshold=limit):
        return original(x, *args, **kwargs)


@patch("torch._inductor.lowering:use_scatter_fallback", feature="scatter without atomics in compiled host code")
def _scatter_without_atomics(
    original: Function, op: Any, reduction: Any, dtype: Any, source_dtype: Any, device_type: str, is_tensor: bool, /
) -> bool:
    return original(op, reduction, dtype, source_dtype, "cpu" if _is_host(device_type) else device_type, is_tensor)


@patch(
    "torch._inductor.graph:GraphLowering.__init__",
    feature="the choice of layout for convolutions in compiled host code",
)
def _choose_the_layout_of_images(original: Function, self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
    convolutions = gm.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    devices = (getattr(node.meta.get("val"), "device", None) for node in convolutions)
    if kwargs.get("layout_opt") is None and any(_is_host(get_device_type(device)) for device in devices):
        kwargs["layout_opt"] = config.layout_optimization and not all(map(prefers_channels_first, convolutions))
    original(self, gm, *args, **kwargs)
