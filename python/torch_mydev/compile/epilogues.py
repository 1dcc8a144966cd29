"""Moves what follows a matrix product or a convolution into it, where nothing else needs the sums."""

from typing import Any

import torch
from torch._inductor.lowering import lowerings, make_fallback
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from torch_mydev.compile.activations import activation_of, only_user

aten = torch.ops.aten

_RESHAPES = (aten.reshape.default, aten.view.default)


def fuse_activations(graph: Graph) -> None:
    """For the CUDA engine, whose GEMM has a bias, ReLU and exact GELU."""
    for product in graph.find_nodes(op="call_function", target=aten.addmm.default):
        if not (product.meta["val"].is_mydev and product.meta["val"].is_floating_point()):
            continue
        source = product
        while (user := only_user(source)) and user.target in _RESHAPES:
            source = user
        if not (activation := activation_of(source)) or activation.name not in ("relu", "gelu"):
            continue
        if aten._addmm_activation.default not in lowerings:
            # Inductor decomposes the op before this point, so no other graph reaches the lowering.
            make_fallback(aten._addmm_activation.default, warn=False, override_decomp=True)
        product.target = aten._addmm_activation.default
        product.update_kwarg("use_gelu", activation.name == "gelu")
        product.meta.pop("eager_input_vals", None)
        activation.nodes[-1].replace_all_uses_with(source)
        for node in reversed(activation.nodes):
            graph.erase_node(node)


def is_float32(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, torch.Tensor) and value.device.type == "mydev" and value.dtype == torch.float32


def _are_equal(sizes: Any, others: Any) -> bool:
    return len(sizes) == len(others) and statically_known_true(sym_eq(tuple(sizes), tuple(others)))


class Epilogue:
    """As much of what follows `product` as csrc/host/epilogue.h can do. The product's channels are its dimension 1."""

    def __init__(self, product: Node, addend: Node | None) -> None:
        self.nodes = [product]
        self.operands: dict[str, Any] = {}
        # The result is the product, with its rows reshaped and then permuted by this.
        self.order = list(range(product.meta["val"].dim()))
        self._is_matrix = len(self.order) == 2
        self._channels = product.meta["val"].shape[1]
        self.is_possible = addend is None or self._take_addend(addend)
        if "residual" not in self.operands:
            self._take_vector("bias", aten.add.Tensor)
            self._take_vector("mean", aten.sub.Tensor)
            self._take_vector("gain", aten.mul.Tensor)
            self._take_variance()
            self._take_vector("gain", aten.mul.Tensor)
            self._take_vector("offset", aten.add.Tensor)
            self._take_residual()
        self._take_activation()

    def _take_addend(self, addend: Node) -> bool:
        """A convolution's bias, or the first operand of addmm."""
        is_vector = not self._is_matrix or self._is_vector(addend)
        self.operands["bias" if is_vector else "residual"] = addend
        return is_float32(addend) and (is_vector or self._is_like_result(addend))

    def _take_views(self) -> None:
        while self._is_matrix and (user := only_user(self.nodes[-1])):
            sizes = user.meta["val"].shape if is_float32(user) else ()
            if user.target == aten.permute.default:
                self.order = [self.order[dim] for dim in user.args[1]]  # type: ignore[index, union-attr]
            elif (
                user.target in _RESHAPES
                and self.order == sorted(self.order)
                and _are_equal(sizes[-1:], [self._channels])
            ):
                self.order = list(range(len(sizes)))
            else:
                return
            self.nodes.append(user)

    def _next_operand(self, op: Any) -> Node | None:
        """The other operand, if the result goes into just this op."""
        self._take_views()
        result = self.nodes[-1]
        user = only_user(result)
        if user is None or user.target != op or user.kwargs or not all(map(is_float32, user.args)):
            return None
        first, second = user.args
        if first is second or (first is not result and op == aten.sub.Tensor):
            return None
        return second if first is result else first  # type: ignore[return-value]

    def _is_vector(self, node: Node) -> bool:
        channel = len(self.order) - 1 if self._is_matrix else 1
        sizes = node.meta["val"].shape
        padded = [1] * (len(self.order) - len(sizes)) + list(sizes)
        return _are_equal(padded, [self._channels if dim == channel else 1 for dim in self.order])

    def _is_like_result(self, node: Node) -> bool:
        return _are_equal(node.meta["val"].shape, self.nodes[-1].meta["val"].shape)

    def _take(self, name: str, operand: Node) -> None:
        self.operands[name] = operand
        self.nodes += self.nodes[-1].users

    def _take_vector(self, name: str, op: Any) -> None:
        if name not in self.operands and (operand := self._next_operand(op)) and self._is_vector(operand):
            while operand.target in (aten.unsqueeze.default, *_RESHAPES):
                operand = operand.all_input_nodes[0]
            self._take(name, operand)

    def _take_variance(self) -> None:
        """Batch norm multiplies by 1 / sqrt(variance + epsilon), which would be a kernel of its own."""
        node = self.operands.get("gain")
        if node is not None and node.target == aten.mul.Tensor and node.args[1] == 1:
            node = node.args[0]
        is_one_op = node is not None and node.target == aten.rsqrt.default
        for op in (aten.rsqrt.default,) if is_one_op else (aten.reciprocal.default, aten.sqrt.default):
            node = node.args[0] if node is not None and node.target == op else None
        if node is None or node.target != aten.add.Tensor or node.kwargs:
            return
        variance, epsilon = node.args
        if is_float32(variance) and isinstance(epsilon, int | float):
            del self.operands["gain"]
            self.operands |= {"variance": variance, "epsilon": float(epsilon)}

    def _take_residual(self) -> None:
        if (operand := self._next_operand(aten.add.Tensor)) and self._is_like_result(operand):
            self._take("residual", operand)

    def _take_activation(self) -> None:
        if "residual" not in self.operands:
            self._take_views()
        if activation := activation_of(self.nodes[-1]):
            name = "clamp" if activation.name == "relu" else activation.name
            self.operands |= {"activation": name, "low": activation.low, "high": activation.high}
            self.nodes += activation.nodes
