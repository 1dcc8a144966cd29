"""torch.compile on mydev. Importing this is cheap: it registers with Dynamo and Inductor when they are imported."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from torch_mydev._import_hooks import after_import

__all__ = ["backend"]


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`torch.compile(backend="mydev")`. It is Inductor, as the default backend is, so the two share one path."""
    return torch._TorchCompileInductorWrapper(mode, options, None)(graph, example_inputs)


def register() -> None:
    after_import("torch._dynamo.backends.registry", _name_backend)
    after_import("torch._dynamo.device_interface", lambda _: _install("device_interface"))
    after_import("torch._dynamo", lambda _: _install("tracing"))
    after_import("torch._inductor.compile_fx", lambda _: _install("inductor"))


def _install(module: str) -> None:
    importlib.import_module(f"{__name__}.{module}").install()


def _name_backend(registry: ModuleType) -> None:
    # The entry point that an installation declares. register_backend() would clash with that one when Dynamo loads it.
    from importlib.metadata import EntryPoint

    registry._BACKENDS.setdefault("mydev", EntryPoint("mydev", f"{__name__}:backend", "torch_dynamo_backends"))
