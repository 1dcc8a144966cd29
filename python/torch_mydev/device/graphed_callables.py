"""Modules and functions whose forward and backward passes are each one graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_mydev.device.graphs import Graph, PoolHandle, graph, graph_pool_handle

__all__ = ["make_graphed_callables"]


class _Graphed:
    """One callable's two graphs, and the fixed tensors through which they are fed."""

    def __init__(self, function: Callable[..., Any], sample_args: tuple[Any, ...], allow_unused_input: bool) -> None:
        self.arguments = pytree.tree_leaves(sample_args)
        if not all(isinstance(argument, torch.Tensor) for argument in self.arguments):
            raise TypeError("make_graphed_callables(): sample_args must hold only tensors.")
        self.run_eagerly = lambda: function(*sample_args)
        self.parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
        self.allow_unused_input = allow_unused_input
        self.forward_graph, self.backward_graph = Graph(), Graph()

    def _gradients(self, outputs: list[torch.Tensor], seeds: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """One entry for each argument and parameter."""
        inputs = self.arguments + self.parameters
        pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
        if not pairs:
            return [None] * len(inputs)
        roots, root_seeds = zip(*pairs, strict=True)
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(roots, wanted, root_seeds, allow_unused=self.allow_unused_input))
        return [next(found) if tensor.requires_grad else None for tensor in inputs]

    def warm_up(self) -> None:
        outputs = pytree.tree_leaves(self.run_eagerly())
        self._gradients(outputs, [torch.zeros_like(output) for output in outputs])

    def capture_forward(self, pool: PoolHandle) -> None:
        with graph(self.forward_graph, pool):
            self.outputs, self.output_structure = pytree.tree_flatten(self.run_eagerly())

    def capture_backward(self, pool: PoolHandle) -> None:
        self.seeds = [torch.zeros_like(output) for output in self.outputs]
        with graph(self.backward_graph, pool):
            self.gradients = self._gradients(self.outputs, self.seeds)
        # Their autograd nodes would tie the parameters to the capture's stream.
        self.outputs = [output.detach() for output in self.outputs]

    def __call__(self, *args: Any) -> Any:
        outputs = _Replay.apply(self, *pytree.tree_leaves(args), *self.parameters)
        return pytree.tree_unflatten(list(outputs), self.output_structure)


def _feed(places: list[torch.Tensor], values: tuple[torch.Tensor, ...]) -> None:
    for place, value in zip(places, values, strict=True):
        if value.shape != place.shape:
            raise ValueError(f"A graphed callable was captured with shape {place.shape}, but got {value.shape}.")
        if value.data_ptr() != place.data_ptr():
            place.detach().copy_(value)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: _Graphed, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.graphed = graphed
        _feed(graphed.arguments + graphed.parameters, inputs)
        graphed.forward_graph.replay()
        return tuple(output.detach() for output in graphed.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _feed(ctx.graphed.seeds, seeds)
        ctx.graphed.backward_graph.replay()
        # The graph's own tensors, which autograd will copy: it would adopt an alias as .grad, for replays to overwrite.
        return None, *ctx.graphed.gradients


def _install(function: Callable[..., Any], graphed: _Graphed) -> Callable[..., Any]:
    if not isinstance(function, torch.nn.Module):
        return graphed
    module, eager, captured_mode = function, function.forward, function.training
    module.forward = lambda *args: (graphed if module.training == captured_mode else eager)(*args)
    return module


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: PoolHandle | None = None,
) -> Any:
    """Returns callables that replay. It takes one and its arguments, or a tuple of each in the order of their calls."""
    if torch.is_autocast_enabled("mydev") and torch.is_autocast_cache_enabled():
        raise RuntimeError(
            "make_graphed_callables() cannot use autocast's cache. Pass cache_enabled=False to autocast."
        )
    if not isinstance(callables, tuple):
        return make_graphed_callables((callables,), (sample_args,), num_warmup_iters, allow_unused_input, pool)[0]
    steps = [
        _Graphed(function, args, allow_unused_input) for function, args in zip(callables, sample_args, strict=True)
    ]
    for step in steps * num_warmup_iters:
        step.warm_up()
    # Captured in the order of a training step, so that they can share one pool.
    pool = pool or graph_pool_handle()
    for step in steps:
        step.capture_forward(pool)
    for step in reversed(steps):
        step.capture_backward(pool)
    return tuple(_install(*pair) for pair in zip(callables, steps, strict=True))
