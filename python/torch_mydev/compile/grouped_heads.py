"""Attention made of plain ops copies the cache for each head of a group. Instead, a group's queries become rows."""

import functools
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from torch_mydev.compile.graph_edits import call_before, has_few_rows

aten = torch.ops.aten

_VIEWS = (aten.reshape.default, aten.view.default, aten.expand.default, aten.permute.default)


def share_repeated_heads(graph: Graph) -> None:
    for product in graph.find_nodes(op="call_function", target=aten.bmm.default):
        operands: Any = product.args
        left, right = operands
        copy = right
        while copy.target in _VIEWS:
            copy = copy.args[0]
        if copy.target != aten.clone.default or not has_few_rows(product) or not _repeats_heads(copy):
            continue
        batch, heads, group, keys, width = copy.meta["val"].shape
        matrices = right.meta["val"]
        is_transposed = _has_layout(matrices, (batch * heads * group, width, keys), (keys * width, 1, width))
        if not (is_transposed or _has_layout(matrices, (batch * heads * group, keys, width), (keys * width, width, 1))):
            continue
        rows = product.meta["val"].shape[1]
        if not (isinstance(group, int) and isinstance(rows, int) and rows > 0):
            continue
        call = functools.partial(call_before, product)
        shared = call(aten.select.int, copy.args[0], 2, 0)
        shared = call(aten.reshape.default, shared, [-1, _size(call, shared, 2), _size(call, shared, 3)])
        shared = call(aten.permute.default, shared, [0, 2, 1]) if is_transposed else shared
        queries = call(aten.reshape.default, left, [-1, group * rows, _size(call, left, 2)])
        result = call(aten.bmm.default, queries, shared)
        product.replace_all_uses_with(call(aten.reshape.default, result, [-1, rows, _size(call, result, 2)]))
        graph.erase_node(product)
        while not right.users and right.target in (*_VIEWS, aten.clone.default):
            unused, right = right, right.args[0]
            graph.erase_node(unused)


def _repeats_heads(copy: Node) -> bool:
    """Whether it copies [batch, heads, group, keys, width], which is the same all along the group."""
    source = copy.all_input_nodes[0].meta["val"]
    is_dense = copy.kwargs.get("memory_format") == torch.contiguous_format
    return (
        is_dense
        and source.dim() == 5
        and statically_known_true(source.stride(2) == 0)
        and not statically_known_true(source.numel() == 0)
    )


def _has_layout(tensor: torch.Tensor, sizes: tuple[Any, ...], strides: tuple[Any, ...]) -> bool:
    return statically_known_true(sym_eq((*tensor.shape, *tensor.stride()), (*sizes, *strides)))


def _size(call: Any, node: Node, dim: int) -> Any:
    size = node.meta["val"].shape[dim]
    return size if isinstance(size, int) else call(aten.sym_size.int, node, dim)
