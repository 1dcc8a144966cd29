"""Recognises activations in what Inductor has decomposed them into."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

aten = torch.ops.aten

_ADD, _MUL, _DIV = aten.add.Tensor, aten.mul.Tensor, aten.div.Tensor
_AT_LEAST, _AT_MOST = aten.clamp_min.default, aten.clamp_max.default
_CONVERT = torch.ops.prims.convert_element_type.default
_MAX_NODES = 12

# A formula is an op with its operands, a number, or one of these: the argument, and the bounds of a clamp.
_X, _LOW, _HIGH = "x", "low", "high"


def _tanh_gelu(cube: Any) -> Any:
    inner = (_MUL, (_ADD, _X, (_MUL, cube, 0.044715)), math.sqrt(2 / math.pi))
    return _MUL, (_MUL, _X, 0.5), (_ADD, (aten.tanh.default, inner), 1)


_FORMULAS = (
    ("relu", (aten.relu.default, _X)),
    ("clamp", (_AT_MOST, (_AT_LEAST, _X, _LOW), _HIGH)),
    ("silu", (_MUL, _X, (aten.sigmoid.default, _X))),
    ("silu", (_DIV, _X, (_ADD, (aten.exp.default, (aten.neg.default, _X)), 1))),
    ("hardswish", (_DIV, (_MUL, _X, (_AT_MOST, (_AT_LEAST, (_ADD, _X, 3), 0), 6)), 6)),
    ("gelu", (_MUL, (_MUL, _X, 0.5), (_ADD, (aten.erf.default, (_MUL, _X, math.sqrt(0.5))), 1))),
    ("tanh_gelu", _tanh_gelu((_MUL, (_MUL, _X, _X), _X))),
    ("tanh_gelu", _tanh_gelu((aten.pow.Tensor_Scalar, _X, 3))),
)


class Activation(NamedTuple):
    name: str
    nodes: list[Node]  # In the graph's order. The last is the result.
    low: float = 0.0
    high: float = math.inf


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def activation_of(x: Node) -> Activation | None:
    """If it is all that uses `x`, and nothing else uses its steps."""
    if (widened := only_user(x)) and widened.target == _CONVERT and widened.args[1] == torch.float32:
        inner = activation_of(widened)
        narrowed = only_user(inner.nodes[-1]) if inner else None
        if inner and narrowed and narrowed.target == _CONVERT and narrowed.args[1] == x.meta["val"].dtype:
            return inner._replace(nodes=[widened, *inner.nodes, narrowed])
        return None
    for result in _functions_of(x):
        for name, formula in _FORMULAS:
            if (found := _match(result, formula, {_X: x})) is None:
                continue
            nodes = sorted(key for key in found if isinstance(key, Node))
            if all(user in found for node in (x, *nodes[:-1]) for user in node.users):
                return Activation(name, nodes, *(float(found[key]) for key in (_LOW, _HIGH) if key in found))
    return None


def _functions_of(x: Node) -> list[Node]:
    """The nearest nodes that depend on nothing else."""
    nodes = [x]
    for node in nodes:
        if len(nodes) > _MAX_NODES:
            break
        nodes += [user for user in node.users if user not in nodes and set(user.all_input_nodes) <= set(nodes)]
    return nodes[1:]


def _match(actual: Any, formula: Any, found: dict[Any, Any]) -> dict[Any, Any] | None:
    """`found`, with the bounds and the nodes that the formula stands for."""
    if formula == _X:
        return found if actual is found[_X] else None
    if not isinstance(formula, tuple):
        if not isinstance(actual, int | float) or math.isnan(actual):
            return None
        if isinstance(formula, str):
            return found | {formula: actual}
        return found if math.isclose(actual, formula, rel_tol=1e-12) else None
    op, *operands = formula
    if not isinstance(actual, Node) or actual.target != op or actual.kwargs or len(actual.args) != len(operands):
        return None
    for arguments in (actual.args, actual.args[::-1]) if op in (_ADD, _MUL) else (actual.args,):
        result: dict[Any, Any] | None = found | {actual: None}
        for argument, operand in zip(arguments, operands, strict=True):
            result = result and _match(argument, operand, result)
        if result:
            return result
    return None
