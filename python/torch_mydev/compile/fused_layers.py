"""For inference on the host engine: convolutions and linear layers with their epilogues, on channels-last images."""

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.ir import ExternKernel
from torch._inductor.lowering import fallback_handler, lowerings
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from torch_mydev.compile.epilogues import Epilogue, is_float32
from torch_mydev.compile.host import has_own_kernels

aten = torch.ops.aten

_READ_STRIDES = (aten.as_strided.default, aten.as_strided_scatter.default)


@torch.library.register_fake("mydev::_fused_convolution")
def _(
    input: torch.Tensor,
    weight: torch.Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    *_: Any,
    **__: Any,
) -> torch.Tensor:
    padded = input.shape[2] + padding[2] + padding[3], input.shape[3] + padding[0] + padding[1]
    height, width = ((padded[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1) // stride[i] + 1 for i in (0, 1))
    return input.new_empty((input.shape[0], height, width, weight.shape[0])).permute(0, 3, 1, 2)


@torch.library.register_fake("mydev::_fused_linear")
def _(input: torch.Tensor, weight: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    return input.new_empty((input.shape[0], weight.shape[1]))


def fuse_layers(graph: Graph) -> None:
    # What a backward pass needs has eager's layout, and a package cannot call our ops.
    is_training = any(node.name.startswith(("primals", "tangents")) for node in graph.find_nodes(op="placeholder"))
    if is_training or V.aot_compilation is True or not has_own_kernels():
        return
    fusions = {
        aten.convolution.default: _fuse_convolution,
        aten.addmm.default: _fuse_linear,
        aten.mm.default: _fuse_linear,
    }
    _detach_sizes(graph)
    for node in list(graph.nodes):
        if node.target in fusions and all(map(_suits, (node, *node.all_input_nodes))):
            fusions[node.target](node)
    if any(_lowering_of(node) is _lower_convolution for node in graph.nodes):
        _keep_layouts_under_views(graph)


def _keep_layouts_under_views(graph: Graph) -> None:
    """Inductor gives a view eager's order of strides by copying it, which closes its gaps and loses what is in them."""
    strided = [node.args[0] for node in graph.nodes if node.target in _READ_STRIDES]
    for view in (*strided, *graph.output_node().all_input_nodes):
        base: Any = view
        while _is_view(base):
            base = base.args[0]
        whole, part = base.meta.get("val"), view.meta.get("val")
        if base is view or base.op != "call_function" or _lowering_of(base) is _lower_eager_layout:
            continue
        if not isinstance(whole, torch.Tensor) or not isinstance(part, torch.Tensor) or whole.dim() < 2:
            continue
        if not free_unbacked_symbols(whole) and not statically_known_true(part.numel() == whole.numel()):
            with graph.inserting_after(base):
                restored = graph.call_function(_as_target(_lower_eager_layout, whole))
            restored.meta = {key: base.meta[key] for key in ("val", "custom") if key in base.meta}
            base.replace_all_uses_with(restored)
            restored.args = (base,)


def _is_view(node: Any) -> bool:
    return _is_view(node.args[0]) if node.target is operator.getitem else getattr(node.target, "is_view", False)


def _detach_sizes(graph: Graph) -> None:
    """A dynamic size is a formula, so it need not count as a use of the tensor that it was read from."""
    for node in graph.find_nodes(op="call_function", target=aten.sym_size.int):
        source = node.all_input_nodes[0]
        if source.op != "placeholder" and _suits(source) and isinstance(node.meta.get("val"), torch.SymInt):
            node.target, node.args = _as_target(_lower_size, node.meta["val"]), ()


def _suits(node: Node) -> bool:
    if not is_float32(node):
        return False
    value = node.meta["val"]
    return not free_unbacked_symbols(value) and not statically_known_true(value.numel() == 0)


def _fuse_convolution(node: Node) -> None:
    arguments: Any = node.args
    input, weight, bias, stride, padding, dilation, transposed, _, groups = arguments
    sizes = weight.meta["val"].shape
    if transposed or len(sizes) != 4 or input.meta["val"].dim() != 4 or not config.layout_optimization:
        return
    numbers = (*sizes, *stride, *padding, *dilation, groups)
    if not all(isinstance(number, int) for number in numbers) or not torch.ops.mydev._suits_direct_convolution(
        sizes, groups
    ):
        return
    sides = [padding[-1], padding[-1], padding[0], padding[0]]
    if _pads_with_zeros(input):
        sides = [side + more for side, more in zip_longest(sides, input.args[1], fillvalue=0)]
        input = input.args[0]
    window = [stride[0], stride[-1]], sides, [dilation[0], dilation[-1]]
    _replace(Epilogue(node, bias), _lower_convolution, input, weight, *window, groups)


def _pads_with_zeros(node: Node) -> bool:
    """As for TensorFlow's "same", which may add more on one side."""
    if node.target != aten.constant_pad_nd.default or node.kwargs or not _suits(node.all_input_nodes[0]):
        return False
    arguments: Any = node.args
    _, sides, *value = arguments
    return len(sides) <= 4 and all(isinstance(side, int) and side >= 0 for side in sides) and value in ([], [0])


def _fuse_linear(node: Node) -> None:
    arguments: Any = node.args
    *addend, input, weight = arguments
    epilogue = Epilogue(node, addend[0] if addend else None)
    # A transposed input is left to the product that copies it.
    has_rows = statically_known_true(input.meta["val"].stride(1) == 1)
    if has_rows and not node.kwargs and epilogue.operands.keys() - {"bias"}:
        _replace(epilogue, _lower_linear, input, weight, epilogue.order)


def _replace(epilogue: Epilogue, lowering: Callable[..., Any], *arguments: Any) -> None:
    first, last = epilogue.nodes[0], epilogue.nodes[-1]
    # Annotations name the stream.
    if not epilogue.is_possible or any(node.meta.get("custom") != first.meta.get("custom") for node in epilogue.nodes):
        return
    graph = last.graph
    with graph.inserting_before(last):
        fused = graph.call_function(_as_target(lowering, last.meta["val"]), arguments, epilogue.operands)
    # With eager's strides, which Inductor restores wherever they could be seen.
    fused.meta = {key: value for key, value in last.meta.items() if key != "eager_input_vals"}
    last.replace_all_uses_with(fused)
    _erase_unused(last)


def _erase_unused(node: Node) -> None:
    if node.op == "call_function" and not node.users and not node._erased and not node.is_impure():
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for each in inputs:
            _erase_unused(each)


def _as_target(lowering: Callable[..., Any], value: Any) -> Callable[..., Any]:
    """For one node. Inductor calls it to lower the node, and keeps `value`, with its strides, if the inputs change."""

    @functools.wraps(lowering)
    def target(*arguments: Any, **options: Any) -> Any:
        return lowering(*arguments, **options)

    vars(target).update(_inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=lambda *_, **__: value)
    return target


def _lowering_of(node: Node) -> Any:
    return getattr(node.target, "__wrapped__", None)


def _call(op: Any, *arguments: Any, **epilogue: Any) -> Any:
    return fallback_handler(op, add_to_fallback_set=False)(*arguments, **epilogue)


def _lower_size() -> Any:
    return V.graph.current_node.meta["val"].node.expr


def _lower_eager_layout(tensor: Any) -> Any:
    return ExternKernel.require_exact_strides(tensor, V.graph.current_node.meta["val"].stride())


def _lower_convolution(input: Any, *arguments: Any, **epilogue: Any) -> Any:
    if "residual" in epilogue:
        epilogue["residual"] = ExternKernel.require_channels_last(epilogue["residual"])
    return _call(
        torch.ops.mydev._fused_convolution.default, ExternKernel.require_channels_last(input), *arguments, **epilogue
    )


def _lower_linear(input: Any, weight: Any, order: list[int], **epilogue: Any) -> Any:
    view, permute = lowerings[aten.view.default], lowerings[aten.permute.default]
    inverse = [order.index(dim) for dim in range(len(order))]
    if "residual" in epilogue:
        rows = view(permute(epilogue["residual"], inverse), [input.get_size()[0], weight.get_size()[1]])
        epilogue["residual"] = ExternKernel.require_contiguous(rows)
    result = _call(torch.ops.mydev._fused_linear.default, ExternKernel.require_contiguous(input), weight, **epilogue)
    sizes = convert_shape_to_inductor(V.graph.current_node.meta["val"].shape)
    return permute(view(result, [sizes[dim] for dim in inverse]), order)
