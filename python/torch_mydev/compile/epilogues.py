"""Moves an activation into the matrix product before it, where nothing else needs the product."""

import math
from typing import Any

import torch
from torch._inductor.lowering import lowerings, make_fallback
from torch.fx import Graph, Node

aten = torch.ops.aten

_RESHAPES = (aten.reshape.default, aten.view.default)
_CONVERT = torch.ops.prims.convert_element_type.default


def fuse_activations(graph: Graph) -> None:
    for product in graph.find_nodes(op="call_function", target=aten.addmm.default):
        if not (product.meta["val"].is_mydev and product.meta["val"].is_floating_point()):
            continue
        source = product
        while (user := _only_user(source)) and user.target in _RESHAPES:
            source = user
        if not (nodes := _relu_of(source) or _gelu_of(source)):
            continue
        if aten._addmm_activation.default not in lowerings:
            # Inductor decomposes the op before this point, so no other graph reaches the lowering.
            make_fallback(aten._addmm_activation.default, warn=False, override_decomp=True)
        product.target = aten._addmm_activation.default
        product.update_kwarg("use_gelu", nodes[-1].target != aten.relu.default)
        product.meta.pop("eager_input_vals", None)
        nodes[-1].replace_all_uses_with(source)
        for node in reversed(nodes):
            graph.erase_node(node)


def _only_user(node: Node | None) -> Node | None:
    return next(iter(node.users)) if node is not None and len(node.users) == 1 else None


def _is_call(node: Node | None, op: Any, *arguments: Node | float | None) -> bool:
    def matches(actual: Any, expected: Any) -> bool:
        are_numbers = isinstance(actual, int | float) and isinstance(expected, int | float)
        return math.isclose(actual, expected, rel_tol=1e-12) if are_numbers else actual is expected

    if node is None or node.target != op or node.kwargs or len(node.args) != len(arguments):
        return False
    return all(map(matches, node.args, arguments))


def _relu_of(x: Node) -> list[Any]:
    return [_only_user(x)] if _is_call(_only_user(x), aten.relu.default, x) else []


def _gelu_of(x: Node) -> list[Any]:
    """The nodes of (x * 0.5) * (erf(x * sqrt(0.5)) + 1), which is what Inductor has made of GELU, in order."""
    if (widened := _only_user(x)) and _is_call(widened, _CONVERT, x, torch.float32):  # type: ignore[arg-type]
        nodes = _gelu_of(widened)
        narrowed = _only_user(nodes[-1]) if nodes else None
        is_restored = nodes and _is_call(narrowed, _CONVERT, nodes[-1], x.meta["val"].dtype)
        return [widened, *nodes, narrowed] if is_restored else []
    if len(x.users) != 2:
        return []
    half, scaled = sorted(x.users)
    error = _only_user(scaled)
    shifted = _only_user(error)
    result = _only_user(shifted)
    is_gelu = (
        _is_call(half, aten.mul.Tensor, x, 0.5)
        and _is_call(scaled, aten.mul.Tensor, x, math.sqrt(0.5))
        and _is_call(error, aten.erf.default, scaled)
        and _is_call(shifted, aten.add.Tensor, error, 1)
        and _is_call(result, aten.mul.Tensor, half, shifted)
        and _only_user(half) is result
    )
    return [half, scaled, error, shifted, result] if is_gelu else []
