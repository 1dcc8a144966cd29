"""flex_attention as eager ops on one tile of scores at a time. It serves the host engine, and what no kernel takes."""

import functools
import itertools
import json
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mydev import device as mydev
from torch_mydev.compile.flex.mods import Mod, Scatter, Step
from torch_mydev.device._utils import uses_host_memory

# What a table of blocks holds.
EMPTY, PARTIAL, FULL = 0, 1, 2

_TILE_QUERIES = 128
_TILE_SCORES = 2**19

aten = torch.ops.aten


@functools.lru_cache(256)
def _parse(text: str) -> list[Mod]:
    return [
        Mod([Step(*step) for step in steps], result, [Scatter(*scatter) for scatter in scatters])
        for steps, result, scatters in json.loads(text)
    ]


class _Values(list[Any]):
    """A mod's inputs and steps. Broadcasting extends them from one score to a tile."""

    def __init__(self, mod: Mod, inputs: Sequence[Any], device: torch.device) -> None:
        super().__init__(inputs)
        for step in mod.steps:
            self.append(self._run(step, device))
        self.result = self.get(mod.result)

    def get(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self.get(item) for item in argument]
        return self[argument["value"]] if isinstance(argument, dict) else argument

    def _run(self, step: Step, device: torch.device) -> Any:
        args, dtype = self.get(step.args), getattr(torch, step.dtype)
        if step.op == "to":
            return args[0].to(dtype)
        if step.op == "index":
            element = args[0][tuple(args[1])]
            return element.to(dtype) if element.is_floating_point() else element
        if step.op == "constant":
            is_list = isinstance(args[0], list)
            return (
                torch.tensor(args[0], dtype=dtype, device=device)
                if is_list
                else torch.full((), args[0], dtype=dtype, device=device)
            )
        space, _, name = step.op.partition(".")
        function = getattr(operator, name) if space == "operator" else operator.attrgetter(step.op)(torch.ops)
        return function(*args, **{name: self.get(value) for name, value in step.kwargs.items()})


class _Tile(NamedTuple):
    batch: slice
    queries: slice
    keys: slice
    is_full: bool

    def rows(self, tensor: Tensor) -> Tensor:
        return tensor[self.batch, :, self.queries]

    def columns(self, tensor: Tensor) -> Tensor:
        return tensor[self.batch, :, self.keys]


def _slices(start: int, stop: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


class _Problem:
    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        blocks: Tensor,
        block_size: Sequence[int],
        scale: float,
        mods: str,
        tensors: Sequence[Tensor],
        numbers: Sequence[int],
        kinds: str,
    ) -> None:
        self.query, self.key, self.value, self.scale = query, key, value, scale
        self.blocks, self.block_size = blocks, block_size
        self.mask_mod, self.score_mod, *self.joint = _parse(mods)
        sources: dict[str, Iterator[Any]] = {"t": iter(tensors), "n": iter(numbers)}
        self.mask_captures, self.score_captures = ([next(sources[kind]) for kind in part] for part in kinds.split("|"))
        self.dtype = torch.promote_types(query.dtype, torch.float32)
        lengths = (*query.shape[:3], key.size(2))
        self.positions = [
            torch.arange(length, device=query.device).view(-1, *[1] * (3 - dim)) for dim, length in enumerate(lengths)
        ]
        # With a mask alone, the host's kernel for scaled_dot_product_attention computes a tile.
        is_plain = key.shape == value.shape and query.dtype == key.dtype == value.dtype
        has_rows = all(tensor.stride(3) == 1 for tensor in (query, key, value))
        self.has_kernel = uses_host_memory() and self.score_mod.is_identity() and is_plain and has_rows

    def tiles(self) -> Iterator[_Tile]:
        """Those that the block mask does not leave empty."""
        (batch, heads, queries, _), keys = self.query.shape, self.key.size(2)
        if batch * heads * queries * keys == 0:
            return
        rows = min(queries, _TILE_QUERIES)
        width = max(_TILE_SCORES // (heads * rows * 128), 1) * 128
        items = max(_TILE_SCORES // (heads * rows * min(width, keys)), 1)
        height, length = self.block_size
        # A graph on a GPU cannot look at the mask, and so visits every tile.
        table = (
            torch.full(self.blocks.shape, PARTIAL, device="cpu")
            if mydev.is_current_stream_capturing()
            else self.blocks.cpu()
        )
        for some, strip in itertools.product(_slices(0, batch, items), _slices(0, queries, rows)):
            part = table[
                some if len(table) > 1 else slice(1), :, strip.start // height : (strip.stop - 1) // height + 1
            ]
            lowest, highest = part.flatten(0, 2).aminmax(dim=0)
            start = 0
            for state, run in itertools.groupby(highest.where(lowest == highest, PARTIAL).tolist()):
                stop = min(start + len(list(run)) * length, keys)
                if state != EMPTY:
                    step = keys if state == FULL and self.has_kernel else width
                    yield from (_Tile(some, strip, span, state == FULL) for span in _slices(start, stop, step))
                start = stop

    def indices(self, tile: _Tile) -> list[Tensor]:
        batch, heads, queries, keys = self.positions
        return [batch[tile.batch], heads, queries[tile.queries], keys[tile.keys]]

    def run(self, mod: Mod, *inputs: Any) -> _Values:
        return _Values(mod, inputs, self.query.device)

    def visible(self, tile: _Tile) -> Tensor | None:
        if tile.is_full:
            return None
        _, _, queries, keys = indices = self.indices(tile)
        table = self.blocks[tile.batch] if len(self.blocks) > 1 else self.blocks
        states = table.index_select(2, queries.flatten() // self.block_size[0]).index_select(
            3, keys // self.block_size[1]
        )
        return (states == FULL) | ((states == PARTIAL) & self.run(self.mask_mod, *indices, *self.mask_captures).result)

    def bias(self, visible: Tensor | None) -> Tensor | None:
        return None if visible is None else torch.where(visible, 0.0, -torch.inf).to(self.query.dtype)

    def by_key_head(self, rows: Tensor) -> Tensor:
        """The query heads that share a key head become more rows of it."""
        return rows.to(self.dtype).reshape(len(rows), self.key.size(1), -1, rows.size(3))

    def product(self, rows: Tensor, matrix: Tensor) -> Tensor:
        return (self.by_key_head(rows) @ matrix.to(self.dtype)).view(*rows.shape[:3], -1)

    def scores(self, tile: _Tile, visible: Tensor | None) -> tuple[Tensor, Tensor]:
        """Before and after the mods."""
        raw = self.product(tile.rows(self.query), tile.columns(self.key).mT).mul_(self.scale)
        scores = self.run(self.score_mod, raw, *self.indices(tile), *self.score_captures).result
        scores = scores.to(self.dtype).expand_as(raw)
        return raw, scores if visible is None else scores.where(visible, -torch.inf)


def _finite(reference: Tensor) -> Tensor:
    """Measured from zero, a row that sees nothing has weights of zero, not NaN."""
    return reference.masked_fill(reference == -torch.inf, 0)


def _attend_tile(problem: _Problem, tile: _Tile) -> tuple[Tensor, Tensor, Tensor | float]:
    """The weighted sum of values, the score that has a weight of one, and the sum of weights."""
    visible = problem.visible(tile)
    if problem.has_kernel:
        operands = tile.rows(problem.query), tile.columns(problem.key), tile.columns(problem.value)
        out, log_sum_exp = aten._scaled_dot_product_flash_attention_for_cpu(
            *operands, attn_mask=problem.bias(visible), scale=problem.scale
        )
        log_sum_exp = log_sum_exp.unsqueeze(3)
        return out, log_sum_exp if visible is None else log_sum_exp.where(visible.any(3, keepdim=True), -torch.inf), 1.0
    _, scores = problem.scores(tile, visible)
    maximum = scores.amax(3, keepdim=True)
    weights = (scores - _finite(maximum)).exp_()
    return problem.product(weights, tile.columns(problem.value)), maximum, weights.sum(3, keepdim=True)


def new_results(query: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp."""
    is_square = query.size(3) == value.size(3)
    out = torch.empty_like(query) if is_square else query.new_empty(*query.shape[:3], value.size(3))
    return out, query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))


def new_gradients(inputs: Sequence[Tensor], tensors: Sequence[Tensor], wanted: Sequence[int]) -> list[Tensor]:
    """Of query, key and value; then sums for the wanted ones among the captured tensors."""
    captured = [
        tensors[i].new_zeros(tensors[i].shape, dtype=torch.promote_types(tensors[i].dtype, torch.float32))
        for i in wanted
    ]
    return [*map(torch.empty_like, inputs), *captured]


@torch.library.custom_op("mydev::_flex_attention_tiled", mutates_args=(), device_types="mydev")
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    blocks: Tensor,
    block_size: Sequence[int],
    scale: float,
    mods: str,
    tensors: Sequence[Tensor],
    numbers: Sequence[int],
    kinds: str,
    wants_maximum: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """`kinds` has a letter for each captured tensor or number: the mask_mod's, "|", and the score_mod's."""
    problem = _Problem(query, key, value, blocks, block_size, scale, mods, tensors, numbers, kinds)
    problem.has_kernel &= not wants_maximum
    out, log_sum_exp = new_results(query, value)
    sums = out.to(problem.dtype).zero_()
    maximum, total = torch.full_like(log_sum_exp, -torch.inf), torch.zeros_like(log_sum_exp).unsqueeze(3)
    for tile in problem.tiles():
        tile_sums, reference, tile_total = _attend_tile(problem, tile)
        so_far = tile.rows(maximum).unsqueeze(3)
        raised = torch.maximum(so_far, reference)
        old, new = (torch.stack([so_far, reference]) - _finite(raised)).exp_()
        tile.rows(sums).mul_(old).addcmul_(tile_sums, new)
        tile.rows(total).mul_(old).add_(new * tile_total)
        so_far.copy_(raised)
    torch.add(maximum, total.squeeze(3).log(), out=log_sum_exp)
    return torch.div(sums, total.masked_fill_(total == 0, 1), out=out), log_sum_exp, maximum


@attend.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    out, log_sum_exp = new_results(query, value)
    return out, log_sum_exp, torch.empty_like(log_sum_exp)


def _scatter(values: _Values, scatter: Scatter, target: Tensor, visible: Tensor | None, shape: torch.Size) -> None:
    share = values.get(scatter.value).to(target.dtype).expand(shape)
    share = share if visible is None else share.where(visible, 0)
    indices = [
        i if isinstance(i, Tensor) else share.new_full((), i, dtype=torch.int64) for i in values.get(scatter.indices)
    ]
    if indices:
        target.index_put_(
            tuple(indices), share.sum_to_size(torch.broadcast_shapes(*(i.shape for i in indices))), accumulate=True
        )
    else:
        target += share.sum()


@torch.library.custom_op("mydev::_flex_attention_tiled_backward", mutates_args=(), device_types="mydev")
def attend_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    blocks: Tensor,
    block_size: Sequence[int],
    scale: float,
    mods: str,
    tensors: Sequence[Tensor],
    numbers: Sequence[int],
    kinds: str,
    out: Tensor,
    log_sum_exp: Tensor,
    grad_out: Tensor,
    grad_log_sum_exp: Tensor | None,
    wanted: Sequence[int],
) -> list[Tensor]:
    problem = _Problem(query, key, value, blocks, block_size, scale, mods, tensors, numbers, kinds)
    problem.has_kernel &= grad_log_sum_exp is None
    (joint,) = problem.joint
    results = new_gradients((query, key, value), tensors, wanted)
    to_query, to_key, to_value = sums = [result.to(problem.dtype).zero_() for result in results[:3]]
    targets = dict(zip(joint.learned(), results[3:], strict=True))
    reference = _finite(log_sum_exp).to(problem.dtype)
    for tile in problem.tiles():
        queries, keys, values, visible = tile.rows(query), tile.columns(key), tile.columns(value), problem.visible(tile)
        incoming, outs = tile.rows(grad_out), tile.rows(out)
        if problem.has_kernel:
            operands = incoming, queries, keys, values, outs.contiguous(), tile.rows(reference), 0.0, False
            shares = aten._scaled_dot_product_flash_attention_for_cpu_backward(
                *operands, attn_mask=problem.bias(visible), scale=scale
            )
        else:
            raw, scores = problem.scores(tile, visible)
            weights = (scores - tile.rows(reference).unsqueeze(3)).exp_()
            delta = (incoming.to(problem.dtype) * outs).sum(3)
            delta = delta if grad_log_sum_exp is None else delta - tile.rows(grad_log_sum_exp)
            to_scores = problem.product(incoming, values.mT).sub_(delta.unsqueeze(3)).mul_(weights)
            through_mod = problem.run(joint, raw, *problem.indices(tile), to_scores, *problem.score_captures)
            for scatter in joint.scatters:
                _scatter(through_mod, scatter, targets[scatter.captured], visible, raw.shape)
            to_raw = torch.as_tensor(through_mod.result * scale, device=raw.device).expand_as(raw)
            to_raw = to_raw if visible is None else to_raw.where(visible, 0)
            shares = (
                problem.product(to_raw, keys),
                problem.by_key_head(to_raw).mT @ problem.by_key_head(queries),
                problem.by_key_head(weights).mT @ problem.by_key_head(incoming),
            )
        for total, share in zip(
            (tile.rows(to_query), tile.columns(to_key), tile.columns(to_value)), shares, strict=True
        ):
            total += share
    for result, total in zip(results, sums, strict=False):
        result.copy_(total)
    return results


@attend_backward.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *others: Any) -> list[Tensor]:
    return new_gradients((query, key, value), others[4], others[-1])
