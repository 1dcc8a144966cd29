"""Makes Adam and AdamW take the fused step on the host engine, unless told otherwise.

PyTorch's default for an accelerator is `foreach`, which on the host saves no launches and makes many passes over
memory. It has no setting for another default, so the function that both optimizers call is wrapped.
"""

import functools
import importlib
from typing import Any

import torch

from torch_mydev.device import engine

_NEED_OTHER_STEPS = ("capturable", "differentiable", "has_complex")


def register() -> None:
    module: Any = importlib.import_module("torch.optim.adam")
    adam = module.adam

    @functools.wraps(adam)
    def adam_fused_on_host(*lists: Any, **options: Any) -> None:
        if not torch.compiler.is_compiling() and _prefers_fused(lists, options):
            options["fused"] = True
            # The fused step alone would hide its writes from autograd.
            torch.autograd.graph.increment_version(lists[0])
        adam(*lists, **options)

    module.adam = adam_fused_on_host


def _prefers_fused(lists: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return (
        len(lists) == 6
        and len(lists[0]) > 0
        and all(map(_is_plain, lists[0]))
        and options.get("foreach") is None
        and options.get("fused") is None
        and not any(options.get(name) for name in _NEED_OTHER_STEPS)
        and not any(isinstance(value, torch.Tensor) for value in options.values())
        and engine() == "host"
    )


def _is_plain(parameter: torch.Tensor) -> bool:
    # In narrower dtypes the fused step rounds differently.
    return (
        type(parameter) in (torch.Tensor, torch.nn.Parameter)
        and parameter.device.type == "mydev"
        and parameter.dtype in (torch.float32, torch.float64)
    )
