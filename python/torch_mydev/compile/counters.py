"""Integers that a graph only counts with. Each step has a new value, which must not make it a new kind of call."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from torch_mydev.compile.replay import Call


def counter_lines() -> Iterator[str]:
    """For the end of the generated Python code, after a trace or a replay has wrapped its `call`."""
    graph = V.graph.module.graph
    counters = _counters(graph)
    results = {i: _expression(node) for i, node in enumerate(graph.output_node().args[0])}
    counted = {i: result for i, result in results.items() if result.free_symbols & set(counters.values())}
    if counters and all(result.free_symbols <= set(counters.values()) for result in counted.values()):
        formulas = ", ".join(f"{i}: {pexpr(result)}" for i, result in counted.items())
        names = ", ".join(map(str, counters.values()))
        yield f"call = with_counters(call, {list(counters)}, lambda {names}: {{{formulas}}})"


def symbolic_values(node: torch.fx.Node) -> Any:
    kinds = torch.Tensor, *torch.types.py_sym_types
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, kinds)]


def _is_number(node: Any) -> bool:
    return isinstance(node, torch.fx.Node) and isinstance(node.meta.get("val"), torch.types.py_sym_types)


def _expression(node: Any) -> sympy.Basic:
    return node.meta["val"].node.expr if _is_number(node) else sympy.S.Zero


def _counters(graph: torch.fx.Graph) -> dict[int, sympy.Symbol]:
    """The integer arguments that no tensor depends on, such as a sliding window's count of tokens."""
    numbers = {i: _expression(node) for i, node in enumerate(graph.find_nodes(op="placeholder")) if _is_number(node)}
    used: set[sympy.Symbol] = set()
    for node in graph.nodes if numbers else ():
        is_used = not _is_number(node) or not all(_is_number(user) or user.op == "output" for user in node.users)
        if is_used and node.op != "output":
            used.update(free_symbols(symbolic_values(node)))
    symbols = list(numbers.values())
    return {i: each for i, each in numbers.items() if each.is_Symbol and each not in used and symbols.count(each) == 1}


def with_counters(call: Call, positions: Sequence[int], counted: Callable[..., dict[int, Any]]) -> Call:
    """Shows `call` the same counters each time, so that one recording serves, and works out what follows from them."""
    shown: dict[int, int] = {}

    def run(arguments: list[Any]) -> Sequence[Any]:
        numbers = counted(*(arguments[i] for i in positions))
        for i in positions:
            arguments[i] = shown.setdefault(i, arguments[i])
        return tuple(numbers.get(i, result) for i, result in enumerate(call(arguments)))

    return run
