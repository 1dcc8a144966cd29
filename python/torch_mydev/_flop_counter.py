"""Tells torch.utils.flop_counter about the fused attention ops that mydev uses."""

from types import ModuleType
from typing import Any

import torch

from torch_mydev._import_hooks import after_import


def register() -> None:
    after_import("torch.utils.flop_counter", _add_formulas)


def _add_formulas(flop_counter: ModuleType) -> None:
    aten, formulas = torch.ops.aten, flop_counter.flop_registry
    for suffix in ("", "_backward"):
        as_on_cuda = formulas[getattr(aten, f"_scaled_dot_product_flash_attention{suffix}")]

        # The host engine shares an op with the CPU, whose counts must stay as they are.
        def count(first: torch.Tensor, *args: Any, formula: Any = as_on_cuda, **kwargs: Any) -> Any:
            return formula(first, *args, **kwargs) if first.device.type == "mydev" else 0

        for name in ("flash_attention_for_cpu", "fused_attention_overrideable"):
            formulas.setdefault(getattr(aten, f"_scaled_dot_product_{name}{suffix}"), count)
