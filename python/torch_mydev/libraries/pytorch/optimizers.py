"""Makes Adam, AdamW and SGD take the fused step on the host engine, unless told otherwise.

PyTorch's default for an accelerator is `foreach`, which on the host saves no launches and makes many passes over
memory. It has no setting for another default, so the functions that these optimizers call are wrapped.
"""

from collections.abc import Callable
from typing import Any

import torch

from torch_mydev.device import engine
from torch_mydev.patches import Function, patch

_NEED_OTHER_STEPS = ("capturable", "differentiable", "has_complex", "has_sparse_grad")


def register() -> None:
    _fuse_by_default("adam", lambda lists: len(lists) == 6)
    # The fused step cannot start the momentum of only some parameters, and SGD is not told if it is differentiable.
    _fuse_by_default(
        "sgd",
        lambda lists: len(lists) == 3 and len({item is None for item in lists[2]}) < 2 and not torch.is_grad_enabled(),
    )


def _fuse_by_default(name: str, can_fuse: Callable[[tuple[Any, ...]], bool]) -> None:
    @patch(f"torch.optim.{name}:{name}", feature=f"the host engine's fused {name} step by default")
    def _(step: Function, /, *lists: Any, **options: Any) -> None:
        if not torch.compiler.is_compiling() and can_fuse(lists) and _prefers_fused(lists[0], options):
            options["fused"] = True
            # The fused step alone would hide its writes from autograd.
            torch.autograd.graph.increment_version(lists[0])
        step(*lists, **options)


def _prefers_fused(parameters: list[torch.Tensor], options: dict[str, Any]) -> bool:
    return (
        len(parameters) > 0
        and all(map(_is_plain, parameters))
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
        and parameter.is_mydev  # type: ignore[attr-defined]
        and parameter.dtype in (torch.float32, torch.float64)
    )
