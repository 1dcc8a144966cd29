"""A score_mod or mask_mod as a list of steps on one score. The steps are plain data, which a cache can hold."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

aten, prims = torch.ops.aten, torch.ops.prims

_KEEP_VALUES = {aten.alias, aten.clone, aten.detach, aten.lift_fresh_copy}
_RESHAPES = {aten.view, aten.reshape, aten._unsafe_view, aten.expand, aten.permute, aten.squeeze}
_CONVERSIONS = {prims.convert_element_type, aten._to_copy}


class Step(NamedTuple):
    """`op` is "aten.add.Tensor", "operator.mul", "to", "constant" or "index". Arguments may be references."""

    op: str
    args: list[Any]
    kwargs: dict[str, Any]
    dtype: str


class Scatter(NamedTuple):
    """A share of a captured tensor's gradient."""

    captured: int
    indices: list[Any]
    value: Any


class Mod(NamedTuple):
    """A reference is {"value": n}, which counts the graph's inputs and then the steps."""

    steps: list[Step]
    result: Any
    scatters: list[Scatter]

    def learned(self) -> list[int]:
        """The captures that get gradients."""
        return sorted({scatter.captured for scatter in self.scatters})

    def is_identity(self) -> bool:
        return self.result == {"value": 0}

    def is_always_true(self) -> bool:
        return len(self.steps) == 1 and self.steps[0][:2] == ("constant", [True])


def read_mod(module: GraphModule, varying_inputs: int) -> Mod:
    """The first inputs vary with the score; the rest are captured. A joint graph returns a gradient for each input."""
    reader = _Reader(module, varying_inputs)
    returned = module.graph.output_node().args[0]
    result, *gradients = returned if isinstance(returned, list | tuple) else [returned]
    scatters = [
        Scatter(captured, reader.read(indices), reader.read(value))
        for captured, gradient in enumerate(gradients[4:])
        for indices, value in _shares(gradient, [])
    ]
    return Mod(reader.steps, 0.0 if result is None else reader.read(result), scatters)


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_scalar(node: Any) -> bool:
    return not isinstance(node, Node) or getattr(node.meta.get("val"), "ndim", 0) == 0


def _shares(gradient: Any, indices: list[Any]) -> list[tuple[list[Any], Node]]:
    if gradient is None:
        return []
    if str(gradient.target).startswith("flex_lib.zeros_and_scatter"):
        return _shares(gradient.args[2], [*indices, *gradient.args[1]])
    if (
        not _is_scalar(gradient)
        and _packet(gradient) in {aten.add, *_KEEP_VALUES, *_CONVERSIONS}
        and "alpha" not in gradient.kwargs
    ):
        return [share for part in gradient.args if isinstance(part, Node) for share in _shares(part, indices)]
    return [(indices, gradient)]


def _dtype_name(value: Any) -> str:
    dtype = value.dtype if isinstance(value, torch.Tensor) else torch.int64
    # Graphs are traced with scores of the query's dtype, but those stay in float32, as on CUDA.
    return "float32" if dtype.is_floating_point and dtype.itemsize < 4 else str(dtype).removeprefix("torch.")


class _Reader:
    def __init__(self, module: GraphModule, varying_inputs: int) -> None:
        self.steps: list[Step] = []
        self._module = module
        inputs = module.graph.find_nodes(op="placeholder")
        self._inputs = len(inputs)
        self._references: dict[Node, Any] = {node: {"value": i} for i, node in enumerate(inputs)}
        self._varying = set(inputs[:varying_inputs])
        for node in module.graph.nodes:
            if self._varying.intersection(node.all_input_nodes):
                self._varying.add(node)

    def read(self, argument: Any) -> Any:
        return map_aggregate(argument, lambda item: self._reference(item) if isinstance(item, Node) else item)

    def _reference(self, node: Node) -> Any:
        if node not in self._references:
            self._references[node] = self._translate(node)
        return self._references[node]

    def _add(self, op: str, args: Any, value: Any, kwargs: Any = None) -> Any:
        self.steps.append(Step(op, list(self.read(args)), dict(self.read(kwargs or {})), _dtype_name(value)))
        return {"value": self._inputs + len(self.steps) - 1}

    def _translate(self, node: Node) -> Any:
        packet, value = _packet(node), node.meta.get("val")
        if node.op == "get_attr":
            constant = getattr(self._module, str(node.target))
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                return self._add("constant", [constant.tolist()], constant)
        if packet in _KEEP_VALUES or (packet in _RESHAPES and _is_scalar(node) and _is_scalar(node.args[0])):
            return self.read(node.args[0])
        if packet in _CONVERSIONS:
            return self._add("to", node.args[:1], value)
        if packet in (aten.full, aten.scalar_tensor) and _is_scalar(node):
            return self._add("constant", node.args[-1:], value)
        if _is_scalar(node) and (indexed := _indexed(node))[1]:
            return self._add("index", indexed, value)
        if getattr(operator, getattr(node.target, "__name__", ""), None) is node.target:
            return self._add(f"operator.{node.target.__name__}", node.args, value)
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) and _is_scalar(node)
        if packet is None or (node in self._varying and not is_pointwise) or {"device", "dtype"} & node.kwargs.keys():
            raise NotImplementedError(
                f"flex_attention(): {node.target} cannot be compiled in a score_mod or mask_mod, which must work on "
                "single elements. Compute it beforehand, and index the result."
            )
        return self._add(str(node.target), node.args, value, node.kwargs)


def _indexed(node: Any) -> tuple[Node, list[Any]]:
    """Reads table[a][b, 0] as table[a, b, 0]."""
    if _packet(node) in (aten.index, aten._unsafe_index) and all(i is not None and _is_scalar(i) for i in node.args[1]):
        indices = list(node.args[1])
    elif _packet(node) is aten.select and node.args[1] == 0:
        indices = [node.args[2]]
    else:
        return node, []
    table, earlier = _indexed(node.args[0])
    return table, earlier + indices
