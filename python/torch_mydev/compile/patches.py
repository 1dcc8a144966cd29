"""Every change that we make to PyTorch's compiler, which names devices where it has no hook.

Each wraps one function, and passes whatever is not about mydev straight through.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import codecache, config, graph, ir, lowering, scheduler
from torch._inductor.codegen import common
from torch._inductor.virtualized import V
from torch._prims import rng_prims
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_leaves

from torch_mydev import device as mydev
from torch_mydev.compile.host import prefers_channels_first
from torch_mydev.device._utils import uses_host_memory

_PATCHES: list[tuple[Any, str, Callable[..., Any]]] = []


def _patch(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function replaces `owner.name`, and gets the original as its first argument."""
    return lambda replacement: _PATCHES.append((owner, name, replacement))


def install() -> None:
    for owner, name, replacement in _PATCHES:
        setattr(owner, name, _wrap(getattr(owner, name), replacement))


def _wrap(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    return patched


def _is_host(device_type: str | None) -> bool:
    return device_type == "mydev" and uses_host_memory()


def _mentions_mydev(module: torch.fx.GraphModule) -> bool:
    modules = [item for item in module.modules() if isinstance(item, torch.fx.GraphModule)]
    values = [node.meta.get("val", node.meta.get("example_value")) for item in modules for node in item.graph.nodes]
    return any(isinstance(value, torch.Tensor) and value.device.type == "mydev" for value in tree_leaves(values))


@functools.cache
def _generator_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@_patch(codecache.FxGraphHashDetails, "__init__")
def _key_caches_by_engine(original: Any, details: Any, module: Any, inputs: Any, *args: Any, **kwargs: Any) -> None:
    """AOTAutograd's cache derives its key from this one."""
    original(details, module, inputs, *args, **kwargs)
    has_input = any(isinstance(item, torch.Tensor) and item.device.type == "mydev" for item in inputs)
    if has_input or (module is not None and _mentions_mydev(module)):
        workers = torch.get_num_threads() if uses_host_memory() else mydev.get_device_properties().name
        # PyTorch 2.11 leaves this out, and would answer a float16 call with a bfloat16 graph.
        autocast = torch.is_autocast_enabled("mydev") and torch.get_autocast_dtype("mydev")
        details.mydev = mydev.engine(), mydev.current_device(), workers, autocast, _generator_digest()


@_patch(lowering, "is_gpu")
def _compute_cpu_scalars_on_the_device(original: Any, device_type: str | None) -> bool:
    """Here it decides only where an op runs whose first operand is a CPU scalar."""
    return device_type == "mydev" or original(device_type)


@_patch(torch._C, "_conv_determine_backend_memory_format")
def _foretell_channels_last(original: Any, input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
    """Fake tensors take every external device's convolution to be contiguous."""
    if input.device.type != "mydev":
        return original(input, weight, backend)
    layout = suggest_memory_format(input)
    return suggest_memory_format(weight) if layout == torch.contiguous_format else layout


@_patch(ir.ExternKernel, "codegen_size_asserts")
def _restride_instead_of_asserting(original: Any, kernel: Any, wrapper: Any) -> None:
    """Meta functions know the strides that CPU and CUDA kernels give, and must guess ours."""
    if ir.get_device_type(kernel) != "mydev" or kernel.get_numel() == 0:
        return original(kernel, wrapper)
    name, sizes, strides = kernel.get_name(), kernel.get_size(), kernel.get_stride()
    layout = f"{wrapper.codegen_shape_tuple(sizes)}, {wrapper.codegen_shape_tuple(strides)}"
    return wrapper.writeline(f"{name} = with_strides({name}, {layout}, {kernel.get_op_name()!r})")


@_patch(rng_prims, "get_device")
def _trace_saved_random_state_as_the_cpus(original: Any, *args: Any) -> str | None:
    """See recomputed_random.py."""
    device_type = original(*args)
    return "cpu" if device_type == "mydev" else device_type


# The rest make Inductor choose for the host engine as it does for the CPU.


@_patch(common, "get_current_backend")
def _name_the_host_generator(original: Any, device_type: str | None = None) -> str:
    return "cpp" if _is_host(device_type or V.graph.get_current_device_or_throw().type) else original(device_type)


@_patch(ir, "is_cpu")
def _keep_costly_results(original: Any, node: Any) -> bool:
    return original(node) or _is_host(ir.get_device_type(node))


@_patch(scheduler.BaseSchedulerNode, "is_cpu")
def _keep_loop_order(original: Any, node: Any) -> bool:
    return original(node) or _is_host(ir.get_device_type(node.get_device()))


@_patch(lowering, "use_two_step_variance")
def _take_variance_in_two_passes(original: Any, x: Any, *args: Any, **kwargs: Any) -> bool:
    limit = getattr(config.cpp, "use_two_step_variance_threshold", None)
    if limit is None or not _is_host(ir.get_device_type(x)):
        return original(x, *args, **kwargs)
    with config.patch(unroll_reductions_threshold=limit):
        return original(x, *args, **kwargs)


@_patch(lowering, "use_scatter_fallback")
def _scatter_without_atomics(original: Any, op: Any, reduction: Any, dtype: Any, *source: Any) -> bool:
    source_dtype, device_type, is_tensor = source
    return original(op, reduction, dtype, source_dtype, "cpu" if _is_host(device_type) else device_type, is_tensor)


@_patch(graph.GraphLowering, "__init__")
def _choose_the_layout_of_images(original: Any, lowered: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    convolutions = module.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    if convolutions and kwargs.get("layout_opt") is None and _is_host(convolutions[0].meta["val"].device.type):
        kwargs["layout_opt"] = config.layout_optimization and not all(map(prefers_channels_first, convolutions))
    original(lowered, module, *args, **kwargs)
