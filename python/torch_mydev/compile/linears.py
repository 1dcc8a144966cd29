"""Linear layers that share an input of a few rows become one GEMV, which reads their weights where they lie."""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._inductor.lowering import lowerings, make_fallback
from torch._inductor.virtualized import V
from torch.fx import Graph, Node

from torch_mydev.compile.graph_edits import call_before, has_few_rows

aten = torch.ops.aten

_MAX_WEIGHTS = 4  # Of one launch, as in joint_gemv_params.h.


@torch.library.register_fake("mydev::_joint_linear")
def _(input: torch.Tensor, weights: Sequence[torch.Tensor]) -> torch.Tensor:
    return input.new_empty((input.shape[0], sum(weight.shape[0] for weight in weights)), dtype=torch.float32)


class _Linear(NamedTuple):
    product: Node
    input: Node
    weight: Node
    bias: Node | None


def join_linears(graph: Graph) -> None:
    if V.aot_compilation is True:
        return  # A package's own calls take no list of tensors.
    groups: dict[Hashable, list[_Linear]] = collections.defaultdict(list)
    for linear in filter(None, map(_as_linear, graph.nodes)):
        # Each layer flattens the input for itself. Annotations name the stream.
        source = linear.input
        while source.target in (aten.reshape.default, aten.view.default):
            source = source.all_input_nodes[0]
        groups[source, linear.weight.meta["val"].shape[1], repr(linear.product.meta.get("custom"))].append(linear)
    for group in groups.values():
        for start in range(0, len(group) - 1, _MAX_WEIGHTS):
            _join(graph, group[start : start + _MAX_WEIGHTS])


def _as_linear(node: Node) -> _Linear | None:
    """Only of the graph's own arguments, which are ready wherever the input is."""
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return None
    arguments: Any = node.args
    *biases, input, transposed = arguments
    if transposed.target != aten.permute.default or list(transposed.args[1]) != [1, 0]:
        return None
    weight, result = transposed.args[0], node.meta["val"]
    if any(each.op != "placeholder" for each in (weight, *biases)) or not has_few_rows(node):
        return None
    layout = weight.meta["val"]
    suits = (
        result.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and all(isinstance(number, int) for number in (*layout.shape, *layout.stride()))
        and layout.stride(1) == 1
    )
    return _Linear(node, input, weight, biases[0] if biases else None) if suits else None


def _join(graph: Graph, linears: Sequence[_Linear]) -> None:
    op, first = torch.ops.mydev._joint_linear.default, linears[0]
    if op not in lowerings:
        make_fallback(op, warn=False)

    call = functools.partial(call_before, first.product)
    # Not its `input`, which an earlier group may have replaced.
    joint = call(op, first.product.args[-2], [linear.weight for linear in linears])
    start = 0
    for product, _, weight, bias in linears:
        end = start + weight.meta["val"].shape[0]
        # The sums are float32, so that each is rounded once. All of this goes into the kernels that read them.
        result = call(aten.slice.Tensor, joint, 1, start, end)
        result = result if bias is None else call(aten.add.Tensor, result, bias)
        result = call(torch.ops.prims.convert_element_type.default, result, product.meta["val"].dtype)
        product.replace_all_uses_with(call(aten.clone.default, result))
        start = end
    for linear in linears:
        graph.erase_node(linear.product)
