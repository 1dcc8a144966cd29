"""Compiled flex_attention. Its two higher-order ops become ops of ours, which never hold the whole matrix of scores."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import fwd_only
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from torch_mydev.compile.flex import kernel, tiles
from torch_mydev.compile.flex.mods import Mod, read_mod

_LOG_2 = math.log(2)  # The higher-order ops' logarithms are binary.


def lower_flex_attention(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        replacement = _REPLACEMENTS.get(getattr(node.target, "__name__", ""))
        if (
            replacement
            and isinstance(node.target, torch._ops.HigherOrderOperator)
            and node.all_input_nodes[0].meta["val"].is_mydev
        ):
            _replace(module, node, replacement)


def _replace(module: GraphModule, node: Node, replacement: Callable[..., Any]) -> None:
    attributes = {item: getattr(module, str(item.target)) for item in node.all_input_nodes if item.op == "get_attr"}
    subgraphs = {item: value for item, value in attributes.items() if isinstance(value, GraphModule)}
    operands = [item for item in node.all_input_nodes if item not in subgraphs]
    structures = []

    def flat_results(*values: Any) -> list[Any]:
        known: dict[Node, Any] = dict(zip(operands, values, strict=True)) | subgraphs
        results, structure = pytree.tree_flatten(replacement(*map_arg(node.args, known.__getitem__)))
        structures.append(structure)
        return results

    with operands[0].meta["val"].fake_mode:
        traced = fwd_only(flat_results, [item.meta["val"] for item in operands], run_functional_passes=False).graph
    with module.graph.inserting_before(node):
        results = module.graph.graph_copy(traced, dict(zip(traced.find_nodes(op="placeholder"), operands, strict=True)))
    _rewire(node, pytree.tree_unflatten(results, structures[0]))  # type: ignore[arg-type]
    module.graph.eliminate_dead_code()


def _rewire(node: Node, result: Any) -> None:
    if isinstance(result, list | tuple):
        for getitem in list(node.users):
            _rewire(getitem, result[getitem.args[1]])  # type: ignore[index]
    else:
        node.replace_all_uses_with(result)
    node.graph.erase_node(node)


def _block_table(block_mask: Sequence[Any], query: Tensor, keys: int, mask_mod: Mod) -> Tensor:
    """[batch, heads, query blocks, key blocks], of which the first two may be broadcast."""
    _, _, counts, indices, full_counts, full_indices, *_, height, length, _ = block_mask
    rows, columns = (query.size(2) + height - 1) // height, (keys + length - 1) // length

    def listed(counts: Tensor, indices: Tensor, state: int) -> Tensor:
        is_used = torch.arange(indices.size(-1), device=indices.device) < counts.unsqueeze(-1)
        # A mask that was made for longer keys lists blocks past the end.
        places = indices.long().where(is_used & (indices < columns), columns)
        table = indices.new_zeros(*indices.shape[:-1], columns + 1, dtype=torch.uint8).scatter(-1, places, state)
        return table[(None,) * (4 - table.dim())][:, :, :rows, :columns]

    table = listed(counts, indices, tiles.FULL if mask_mod.is_always_true() else tiles.PARTIAL)
    if full_counts is not None:
        table = torch.maximum(table, listed(full_counts, full_indices, tiles.FULL))
    for dim in (0, 1):  # CUDA's kernels repeat a mask of another size.
        if table.size(dim) != 1 and table.size(dim) != query.size(dim):
            table = table.index_select(dim, torch.arange(query.size(dim), device=table.device) % table.size(dim))
    return table


class _Call:
    """The arguments that both passes share, for the CUDA engine's kernel if it suits, and else for tiles."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        graphs: Sequence[GraphModule],
        block_mask: Sequence[Any],
        scale: float,
        captures: Sequence[Sequence[Any]],
        may_fuse: bool = True,
    ) -> None:
        query, key, value = inputs
        key, value = (tensor.expand(query.size(0), -1, -1, -1) for tensor in (key, value))
        self.mods = [
            read_mod(graph, varying) for graph, varying in zip((block_mask[-1], *graphs), (4, 5, 6), strict=False)
        ]
        captured = [item for part in captures for item in part]
        tensors = [item for item in captured if isinstance(item, Tensor)]
        numbers = [item for item in captured if not isinstance(item, Tensor)]
        self.kinds = "|".join("".join("t" if isinstance(item, Tensor) else "n" for item in part) for part in captures)
        source = kernel.source_of(inputs, self.mods, captures) if may_fuse else None
        self.is_fused = source is not None
        table = _block_table(block_mask, query, key.size(2), self.mods[0])
        self.arguments = [
            query,
            key,
            value,
            table,
            block_mask[-3:-1],
            scale,
            source or json.dumps(self.mods),
            tensors,
            numbers,
        ]


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> Any:
    wants_maximum = options.get("OUTPUT_MAX", False)
    call = _Call(
        (query, key, value), [score_mod], block_mask, scale, (mask_captures, score_captures), not wants_maximum
    )
    if call.is_fused:
        out, log_sum_exp = torch.ops.mydev._flex_attention(*call.arguments)
        maximum = log_sum_exp  # Never read.
    else:
        out, log_sum_exp, maximum = tiles.attend(*call.arguments, call.kinds, wants_maximum)
    unit = _unit(options)
    return out, (log_sum_exp / unit).float(), (maximum / unit).float()


def _unit(options: dict[str, Any]) -> float:
    return 1.0 if options.get("BACKEND") == "FLASH" else _LOG_2


def _backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    log_sum_exp: Tensor,
    grad_out: Tensor | None,
    grad_log_sum_exp: Tensor | None,
    score_mod: GraphModule,
    joint: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> Any:
    call = _Call((query, key, value), [score_mod, joint], block_mask, scale, (mask_captures, score_captures))
    learned = call.mods[2].learned()
    wanted = [call.kinds[: len(mask_captures) + 1 + i].count("t") for i in learned]
    unit = _unit(options)
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    results = [out, log_sum_exp * unit, grad_out, None if grad_log_sum_exp is None else grad_log_sum_exp / unit, wanted]
    if call.is_fused:
        gradients = torch.ops.mydev._flex_attention_backward(*call.arguments, *results)
    else:
        gradients = tiles.attend_backward(*call.arguments, call.kinds, *results)
    sums = dict(zip(learned, gradients[3:], strict=True))
    captured = [
        (sums[i].to(item.dtype) if i in sums else torch.zeros_like(item)) if isinstance(item, Tensor) else None
        for i, item in enumerate(score_captures)
    ]
    return gradients[0], gradients[1].sum_to_size(key.shape), gradients[2].sum_to_size(value.shape), captured


_REPLACEMENTS: dict[str, Callable[..., Any]] = {"flex_attention": _forward, "flex_attention_backward": _backward}
