"""What the passes that rewrite products share."""

from typing import Any

from torch.fx import Node
from torch.utils._pytree import tree_map_only

# As in csrc/cuda/gemm: a GEMV reads its wide operand once for this many rows.
_GEMV_ROWS = 4


def has_few_rows(product: Node) -> bool:
    """Or is likely to have. It adds no guard, so what is done about it must be right for any number."""
    rows = product.meta["val"].shape[-2]
    hint = rows if isinstance(rows, int) else rows.node.hint
    return product.meta["val"].is_mydev and hint is not None and hint <= _GEMV_ROWS


def call_before(node: Node, target: Any, *arguments: Any) -> Node:
    """A new node, on the same stream and with the value that Inductor needs to lower it."""
    with node.graph.inserting_before(node):
        call = node.graph.call_function(target, arguments)
    with node.meta["val"].fake_mode:
        call.meta["val"] = target(*tree_map_only(Node, lambda each: each.meta["val"], arguments))
    call.meta |= {key: node.meta[key] for key in ("custom", "original_aten") if key in node.meta}
    return call
