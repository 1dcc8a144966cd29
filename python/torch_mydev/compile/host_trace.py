"""Has the host engine repeat a compiled graph's calls without Python. torch_ext/host/compiled does the work."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._inductor.virtualized import V
from torch._library.custom_ops import OPDEFS
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from torch_mydev._C import Traces
from torch_mydev._compat import has_side_streams
from torch_mydev.compile.counters import counter_lines, symbolic_values
from torch_mydev.compile.replay import Call


def tracing_lines() -> Iterator[str]:
    """For the end of the generated Python code."""
    graph = V.graph.module.graph
    if not _can_trace(graph):
        return
    # The constants get their values after the module has run.
    yield f"call = traced(call, lambda: [{', '.join(V.graph.constants)}])"
    yield from counter_lines()


def _can_trace(graph: torch.fx.Graph) -> bool:
    """A trace would miss what Python decides from values, and what it does to streams and generators."""
    return (
        set(V.graph.device_types) == {"mydev"}
        and not has_side_streams(V.graph.scheduler)
        and not any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in graph.nodes)
        and not any(_may_skip_dispatcher(getattr(step, "op_overload", None)) for step in V.graph.operations)
        and not any(free_unbacked_symbols(symbolic_values(node)) for node in graph.nodes)
    )


def _may_skip_dispatcher(op: Any) -> bool:
    """Newer releases call a custom_op directly, so a trace would see only the ops inside it."""
    return isinstance(op, torch._ops.OpOverload) and (
        op._name in OPDEFS or bool(getattr(op, "_pyobj_dispatcher", None))
    )


def traced(call: Call, constants: Callable[[], list[torch.Tensor]]) -> Call:
    return functools.partial(Traces(), call, constants)
