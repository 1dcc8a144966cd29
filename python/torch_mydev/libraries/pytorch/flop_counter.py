"""Tells torch.utils.flop_counter about the fused attention ops that mydev uses."""

import contextlib
import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_mydev.patches import extend


def register() -> None:
    @extend("torch.utils.flop_counter:register_flop_formula", feature="counting attention's FLOPs")
    def _(module: ModuleType) -> None:
        for name in ("flash_attention_for_cpu", "fused_attention_overrideable"):
            for suffix, formula in ("", _forward), ("_backward", _backward):
                op = getattr(torch.ops.aten, f"_scaled_dot_product_{name}{suffix}")
                with contextlib.suppress(RuntimeError):  # PyTorch has a formula of its own.
                    module.register_flop_formula(op, get_raw=True)(formula)


def _scores(query: Tensor, key: Tensor) -> int:
    # The host engine shares an op with the CPU, whose counts must stay as they are.
    return math.prod(query.shape[:-1]) * key.shape[-2] if query.device.type == "mydev" else 0


def _forward(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> int:
    return 2 * _scores(query, key) * (query.shape[-1] + value.shape[-1])


def _backward(gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> int:
    """It computes the scores again, and then two gradients for each of the two products."""
    return 2 * _scores(query, key) * (3 * query.shape[-1] + 2 * value.shape[-1])
