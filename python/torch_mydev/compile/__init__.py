"""torch.compile on mydev. It registers with Dynamo and Inductor when they are imported."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from torch_mydev.patches import extend

__all__ = ["backend"]


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`torch.compile(backend="mydev")`. It is Inductor, as the default backend is."""
    return torch._TorchCompileInductorWrapper(mode, options, None)(graph, example_inputs)


def register() -> None:
    extend("torch._dynamo.backends.registry:register_backend", feature="torch.compile(backend='mydev')")(_name_backend)
    _install("device_interface", "torch._dynamo.device_interface", "mydev's streams and events in Dynamo")
    _install("tracing", "torch._dynamo", "tracing through torch.mydev's functions")
    _install("inductor", "torch._inductor.compile_fx", "Inductor on mydev")


def _name_backend(registry: ModuleType) -> None:
    """For a source tree. An installation declares an entry point, with which this would clash."""
    from importlib.metadata import entry_points

    if not entry_points(group="torch_dynamo_backends", name="mydev"):
        registry.register_backend(backend, name="mydev")


def _install(module: str, target: str, feature: str) -> None:
    extend(target, feature=feature)(lambda _: importlib.import_module(f"{__name__}.{module}").install())
