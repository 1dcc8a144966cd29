"""Changes to the ATen graph, just before Inductor lowers it."""

import functools
import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._inductor.codegen.common import pointwise_overrides_data
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch.utils._pytree import tree_leaves

from torch_mydev import device as mydev
from torch_mydev.compile.cuda.dtypes import TYPE_NAMES
from torch_mydev.compile.cuda.math_ops import SPECIAL_FUNCTIONS
from torch_mydev.compile.epilogues import fuse_activations
from torch_mydev.compile.flex import lower_flex_attention
from torch_mydev.compile.fused_layers import fuse_layers
from torch_mydev.compile.grouped_heads import share_repeated_heads
from torch_mydev.compile.linears import join_linears
from torch_mydev.device._utils import uses_host_memory

aten = torch.ops.aten

_MANY_USERS = 8
_CONSTANTS = (aten.full.default, aten.scalar_tensor.default)
_OPS_WITHOUT_DEVICE_FUNCTION = {
    data.name
    for name, data in pointwise_overrides_data.items()
    if name not in {*SPECIAL_FUNCTIONS, "fma", "mul_rn", "div_rn"}
}


class GraphPasses(CustomGraphModulePass):
    def __call__(self, module: torch.fx.GraphModule) -> None:
        lower_flex_attention(module)
        on_host = uses_host_memory()
        (fuse_layers if on_host else fuse_activations)(module.graph)
        if on_host:
            _wrap_narrow_abs(module.graph)
        _share_masks(module.graph)
        if on_host:
            _store_what_layers_share(module.graph)
        else:
            join_linears(module.graph)
            share_repeated_heads(module.graph)
        for node in module.graph.nodes:
            is_op = isinstance(node.target, torch._ops.OpOverload)
            is_ours = is_op and any(tensor.device.type == "mydev" for tensor in _tensors(node))
            if is_ours and (
                _is_flat_arg_reduction(node) or _is_oversized_pool(node) or not (on_host or _has_cuda_lowering(node))
            ):
                node.meta["should_fallback"] = True

    def uuid(self) -> str:
        """Goes into the keys of Inductor's and AOTAutograd's caches."""
        if not mydev.is_initialized():
            return "mydev"
        workers = torch.get_num_threads() if uses_host_memory() else mydev.get_device_properties().name
        # Not every release keys by autocast, and a float16 call would get a bfloat16 graph.
        autocast = torch.is_autocast_enabled("mydev") and torch.get_autocast_dtype("mydev")
        return repr((mydev.engine(), mydev.current_device(), workers, autocast, _generator_digest()))


@functools.cache
def _generator_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _tensors(node: torch.fx.Node) -> Iterator[torch.Tensor]:
    values = tree_leaves([item.meta.get("val") for item in (node, *node.all_input_nodes)])
    return (value for value in values if isinstance(value, torch.Tensor))


def _wrap_narrow_abs(graph: torch.fx.Graph) -> None:
    """std::abs would widen the result to an int, in which the lowest value does not wrap around."""
    for node in graph.find_nodes(op="call_function", target=aten.abs.default):
        if node.meta["val"].is_mydev and node.meta["val"].dtype in (torch.int8, torch.int16):
            with graph.inserting_before(node):
                negated = graph.call_function(aten.neg.default, node.args)
            negated.meta = dict(node.meta)
            node.target, node.args = aten.maximum.default, (*node.args, negated)


def _share_masks(graph: torch.fx.Graph) -> None:
    """Attention turns a boolean mask into numbers, and each layer would do that to the same mask."""
    masks: dict[Any, torch.fx.Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten.where.self):
        condition, *choices = node.all_input_nodes
        is_constant = len(choices) == 2 and all(choice.target in _CONSTANTS for choice in choices)
        if not is_constant or node.args[0] is not condition or not node.meta["val"].is_mydev:
            continue
        # Only for attention, which neither writes nor returns it.
        if all(str(user.target).startswith("aten._scaled_dot_product") for user in node.users):
            key = condition, repr([(choice.target, choice.args, choice.kwargs) for choice in choices])
            if (first := masks.setdefault(key, node)) is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
                first.meta["inductor_realize_to_strides"] = True


def _store_what_layers_share(graph: torch.fx.Graph) -> None:
    """Or each would work out the mask again, and the rotary embedding's sines for each head."""
    for node in graph.nodes:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        is_cheap = is_pointwise or node.target is torch.ops.prims.convert_element_type.default
        if is_cheap and len(node.users) >= _MANY_USERS and any(x.device.type == "mydev" for x in _tensors(node)):
            node.meta["inductor_realize_to_strides"] = True


def _is_flat_arg_reduction(node: torch.fx.Node) -> bool:
    """Off the CPU and Triton, Inductor would count such an index in memory order, and never splits the work."""
    if node.target not in (aten.argmax.default, aten.argmin.default):
        return False
    dim = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return dim is None and node.all_input_nodes[0].meta["val"].dim() > 1


def _is_oversized_pool(node: torch.fx.Node) -> bool:
    """Inductor would visit every tap, and transformers' EfficientNet has a million for a few dozen pixels."""
    if node.target != aten.avg_pool2d.default:
        return False
    window: Any = node.args[1]
    area = math.prod(node.all_input_nodes[0].meta["val"].shape[-2:])
    # The eager op is right for any image, so this needs no guard.
    likely_area = area if isinstance(area, int) else area.node.hint or math.inf
    return all(isinstance(size, int) for size in window) and window[0] * window[-1] > 4 * likely_area


def _has_cuda_lowering(node: torch.fx.Node) -> bool:
    if node.target.overloadpacket.__name__ in _OPS_WITHOUT_DEVICE_FUNCTION:  # type: ignore[union-attr]
        return False
    # Inductor sees to complex tensors itself.
    return all(tensor.dtype in TYPE_NAMES or tensor.is_complex() for tensor in _tensors(node))
