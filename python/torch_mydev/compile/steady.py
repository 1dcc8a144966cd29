"""Skips Dynamo's guards in a loop that calls one compiled model, and changes nothing but its tensors between calls.

The guards of a 30-layer model take as long as 80 MB of its weights do. If two calls in a row hand one graph the same
arguments, then the model's own code leaves all that the guards read as it was, and so will every later call.
"""

import contextvars
import importlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from torch_mydev.compile import backend
from torch_mydev.device._utils import uses_host_memory

Model = Callable[..., Any]


class _GraphCall(NamedTuple):
    graph: Model
    arguments: Sequence[Any]
    results: Sequence[Any]


_graph_calls: contextvars.ContextVar[list[_GraphCall]] = contextvars.ContextVar("graph_calls")


def _reporting_backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Model:
    graph = backend(module, example_inputs, **options)

    def run(*arguments: Any) -> Any:
        results = graph(*arguments)
        _graph_calls.get([]).append(_GraphCall(graph, arguments, results))
        return results

    return run


def _call(model: Model, keywords: dict[str, Any]) -> Any:
    return model(**keywords)


def _leaves(value: Any) -> list[Any]:
    """As pytree's, but a cache or a model's output stays whole, and the structure is among them."""
    if type(value) is dict:
        return [leaf for name, item in value.items() for leaf in (name, *_leaves(item))]
    return [len(value), *(leaf for item in value for leaf in _leaves(item))] if type(value) is tuple else [value]


def _layout(leaf: Any) -> Any:
    return (leaf.shape, leaf.stride(), leaf.dtype, leaf.device) if type(leaf) is torch.Tensor else leaf


def _are_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(
        a is b or (type(a) is type(b) and type(a) in (int, str, tuple) and a == b)
        for a, b in zip(these, those, strict=True)
    )


def _split(values: Sequence[Any], sources: Sequence[Any]) -> tuple[list[Any], dict[int, int]]:
    """The values without those tensors that are among the sources, and the place of each such one in both."""
    places = {id(source): i for i, source in enumerate(sources) if type(source) is torch.Tensor}
    taken = {i: places[id(value)] for i, value in enumerate(values) if id(value) in places}
    return [None if i in taken else value for i, value in enumerate(values)], taken


def _fill(values: list[Any], taken: dict[int, int], sources: Sequence[Any]) -> list[Any]:
    values = values.copy()
    for i, source in taken.items():
        values[i] = sources[source]
    return values


class _Shortcut:
    """How one call's keywords became the graph's arguments, and the graph's results its output."""

    def __init__(self, leaves: list[Any], call: _GraphCall, output: Mapping[str, Any]) -> None:
        self.graph = call.graph
        self.layouts = [_layout(leaf) for leaf in leaves]
        self.arguments, self.from_leaves = _split(call.arguments, leaves)
        self.output_type, self.names = type(output), list(output)
        self.fields, self.from_results = _split(list(output.values()), call.results)
        self.tensors = [weakref.ref(each) for each in (*leaves, *call.results) if isinstance(each, torch.Tensor)]

    def has_stored(self, next_leaves: list[Any]) -> bool:
        """Whether the call kept an input or a result, as a hook may. A shortcut would not keep the next."""
        return not {id(tensor()) for tensor in self.tensors} <= set(map(id, (None, *next_leaves)))

    def is_repeated_by(self, other: "_Shortcut") -> bool:
        def plan(each: _Shortcut) -> tuple[Any, ...]:
            return each.graph, each.from_leaves, each.from_results, each.output_type, each.names

        return (
            plan(self) == plan(other)
            and _are_same(self.layouts, other.layouts)
            and _are_same(self.arguments, other.arguments)
            and _are_same(self.fields, other.fields)
        )

    def take(self, leaves: list[Any]) -> Any:
        results = self.graph(*_fill(self.arguments, self.from_leaves, leaves))
        return self.output_type(**dict(zip(self.names, _fill(self.fields, self.from_results, results), strict=True)))


class SteadyLoop:
    """Stands for the model during one loop. `options` are torch.compile's."""

    def __init__(self, model: Model, options: dict[str, Any], *, may_skip_guards: bool) -> None:
        if uses_host_memory():
            importlib.import_module("torch_mydev.compile.loop_kernels").start_preparing()
        # As one graph, so that none of the model's code runs outside it.
        self._compiled = torch.compile(_call, backend=_reporting_backend, fullgraph=True, **options)
        self._model = model
        self._may_skip_guards = may_skip_guards
        self._last: _Shortcut | None = None
        self._is_steady = False

    def __call__(self, keywords: dict[str, Any]) -> Any:
        if not self._may_skip_guards:
            return self._compiled(self._model, keywords)
        leaves, last = _leaves(keywords), self._last
        if last and self._is_steady and _are_same(last.layouts, [_layout(leaf) for leaf in leaves]):
            return last.take(leaves)

        if last and last.has_stored(leaves):
            last = None
        calls: list[_GraphCall] = []
        token = _graph_calls.set(calls)
        try:
            output = self._compiled(self._model, keywords)
        finally:
            _graph_calls.reset(token)
        self._last = _Shortcut(leaves, calls[0], output) if _is_plain(leaves, calls, output) else None
        self._is_steady = bool(last and self._last and last.is_repeated_by(self._last))
        return output


def _is_plain(leaves: list[Any], calls: list[_GraphCall], output: Any) -> bool:
    tensors = [id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return (
        len(calls) == 1
        and all(type(result) is torch.Tensor for result in calls[0].results)
        and isinstance(output, Mapping)
        and len(set(tensors)) == len(tensors)
        and not torch.overrides._get_current_function_mode()
    )
