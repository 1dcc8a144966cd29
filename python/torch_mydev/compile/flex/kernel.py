"""The mods as CUDA C++, for the fused kernels of csrc/cuda/attention/flex_attention.cuh."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_mydev import _C
from torch_mydev.compile.cuda.dtypes import TYPE_NAMES, compute_dtype
from torch_mydev.compile.cuda.math_ops import SPECIAL_FUNCTIONS, MathOps
from torch_mydev.compile.cuda.program import Level, Program, Value
from torch_mydev.compile.flex.mods import Mod, Step
from torch_mydev.compile.flex.tiles import new_gradients, new_results
from torch_mydev.device._utils import uses_host_memory

# As in attention_params.h.
_MAX_CAPTURES, _MAX_CAPTURED_RANK = 16, 4

_PLACE = [Value(name, torch.int32) for name in ("b", "h", "query", "key")]
_SCORE, _INCOMING = Value("score", torch.float32), Value("incoming", torch.float32)
_SYNONYMS = {"clamp_min": "maximum", "clamp_max": "minimum", "floor_divide": "floordiv", "mod": "remainder"}
_DIVISIONS = {None: "truediv", "floor": "floordiv", "trunc": "truncdiv"}


class _NoDeviceFunction(Exception):
    pass


class _Table(NamedTuple):
    """A captured tensor."""

    slot: int
    dtype: torch.dtype
    rank: int


@torch.library.register_fake("mydev::_flex_attention")
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return new_results(query, value)


@torch.library.register_fake("mydev::_flex_attention_backward")
def _(query: Tensor, key: Tensor, value: Tensor, *others: Any) -> list[Tensor]:
    return new_gradients((query, key, value), others[4], others[-1])


def source_of(inputs: Sequence[Tensor], mods: Sequence[Mod], captures: Sequence[Sequence[Any]]) -> str | None:
    """None if the kernels do not take the call. There are two mods for the forward pass, and three for the backward."""
    mask_mod, score_mod, *joint = mods
    query, _, value = inputs
    tensors = [item for part in captures for item in part if isinstance(item, Tensor)]
    learned = joint[0].learned() if joint else []
    if (
        uses_host_memory()
        or any(tensor.dtype != query.dtype for tensor in inputs)
        or not _C.has_attention_kernel(
            query.dtype, int(max(query.size(3), value.size(3))), bool(joint), query.device.index
        )
        or sum(map(len, captures)) + len(learned) > _MAX_CAPTURES
        or any(t.dim() > _MAX_CAPTURED_RANK or t.device != query.device or t.dtype not in TYPE_NAMES for t in tensors)
    ):
        return None

    slots, numbers = itertools.count(), itertools.count()
    mask_captures, score_captures = (
        [
            _Table(next(slots), item.dtype, item.dim())
            if isinstance(item, Tensor)
            else Value(f"captures.numbers[{next(numbers)}]", torch.int64)
            for item in part
        ]
        for part in captures
    )
    sums = {i: _Table(next(slots), compute_dtype(captures[1][i].dtype), captures[1][i].dim()) for i in learned}
    try:
        functions = [
            _Function("sees", torch.bool, mask_mod, _PLACE, mask_captures),
            _Function("score", torch.float32, score_mod, [_SCORE, *_PLACE], score_captures),
            *(
                _Function("gradient", torch.float32, mod, [_SCORE, *_PLACE, _INCOMING], score_captures, sums)
                for mod in joint
            ),
        ]
    except _NoDeviceFunction:
        return None
    # In one line, since Inductor quotes arguments in its comments.
    return f"struct Mods {{ {' '.join(function.text for function in functions)} }};"


class _Function:
    def __init__(
        self,
        name: str,
        result: torch.dtype,
        mod: Mod,
        parameters: Sequence[Value],
        captures: Sequence[Any],
        sums: dict[int, _Table] | None = None,
    ) -> None:
        self._program = Program()
        self._ops = MathOps(self._program)
        self._values = [*parameters, *captures]
        for step in mod.steps:
            self._values.append(self._ops.to_dtype(self._compute(step), getattr(torch, step.dtype)))
        declarations = ["const Captures& captures", *(f"{TYPE_NAMES[item.dtype]} {item.text}" for item in parameters)]
        if sums is not None:
            declarations.append("bool scatters")
            for scatter in mod.scatters:
                self._scatter(sums[scatter.captured], scatter.indices, scatter.value)
        returned = self._ops.to_dtype(self._operand(mod.result), result)
        body = " ".join(self._program.phases[0].statements[Level.ROW])
        head = f"MYDEV_INLINE static {TYPE_NAMES[result]} {name}({', '.join(declarations)})"
        self.text = f"{head} {{ {body} return {returned.text}; }}"

    def _operand(self, argument: Any) -> Any:
        value = self._values[argument["value"]] if isinstance(argument, dict) else argument
        if isinstance(value, _Table):
            return self._load(value, [])
        if not isinstance(value, Value | bool | int | float):
            raise _NoDeviceFunction
        return value

    def _address(self, table: Any, indices: Sequence[Any]) -> str:
        if not isinstance(table, _Table) or table.rank != len(indices):
            raise _NoDeviceFunction
        places = "".join(f", {self._ops.to_dtype(self._operand(index), torch.int64).text}" for index in indices)
        return f"find_captured<{TYPE_NAMES[table.dtype]}>(captures, {table.slot}{places})"

    def _load(self, table: Any, indices: Sequence[Any]) -> Value:
        address = self._address(table, indices)
        return self._program.define(compute_dtype(table.dtype), f"load_or_zero({address})")

    def _scatter(self, table: _Table, indices: Sequence[Any], value: Any) -> None:
        address, share = self._address(table, indices), self._ops.to_dtype(self._operand(value), table.dtype)
        self._program.add(Level.ROW, f"if (auto* sum = scatters ? {address} : nullptr) atomic_add(sum, {share.text});")

    def _compute(self, step: Step) -> Any:
        if step.op == "index":
            return self._load(self._values[step.args[0]["value"]], step.args[1])
        operands, options = list(map(self._operand, step.args)), dict(step.kwargs)
        if step.op in ("to", "constant"):
            return operands[0]
        name = step.op.split(".")[1]
        if name == "div":
            name = _DIVISIONS[options.pop("rounding_mode", None)]
        if "alpha" in options:
            operands[1] = self._ops.mul(operands[1], self._operand(options.pop("alpha")))
        function = getattr(self._ops, _SYNONYMS.get(name, name), None)
        if function is None or options or name in SPECIAL_FUNCTIONS:
            raise _NoDeviceFunction
        return function(*operands)
