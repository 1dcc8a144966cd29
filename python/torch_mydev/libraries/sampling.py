"""transformers' temperature, top-k and top-p as one kernel. It gives their scores, so whatever follows is unchanged."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from torch_mydev import device
from torch_mydev.patches import Function, patch

_MODULE = "transformers.generation.logits_process"
# The kernel's arguments in the order in which it applies them, and the class that has each as an attribute.
_STEPS = {"temperature": "TemperatureLogitsWarper", "top_k": "TopKLogitsWarper", "top_p": "TopPLogitsWarper"}


class _Truncation:
    """Neighbouring processors, by the kernel's argument for each."""

    def __init__(self) -> None:
        self.steps: dict[str, Any] = {}

    def can_end_with(self, step: str) -> bool:
        order = list(_STEPS)
        return all(order.index(taken) < order.index(step) for taken in self.steps)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # A temperature alone is one launch already, and one that fills the card.
        if list(self.steps) != ["temperature"] and _suits_the_kernel(scores):
            settings = {step: getattr(processor, step) for step, processor in self.steps.items()}
            return torch.ops.mydev._truncate_logits(scores, **settings)
        for processor in self.steps.values():
            scores = processor(input_ids, scores)
        return scores


def _step_of(processor: Any) -> str | None:
    """Which argument of the kernel stands for it. None does for a subclass, which may do anything."""
    classes = sys.modules[_MODULE]
    step = next((step for step, name in _STEPS.items() if type(processor) is getattr(classes, name)), None)
    is_plain = (
        step is not None
        and isinstance(getattr(processor, step), int | float)
        and getattr(processor, "filter_value", -math.inf) == -math.inf
        and getattr(processor, "min_tokens_to_keep", 1) == 1
        and getattr(processor, "top_p", 0) < 1  # To the kernel, 1 means no such step.
    )
    return step if is_plain else None


def _suits_the_kernel(scores: Any) -> bool:
    return (
        type(scores) is torch.Tensor
        and scores.device.type == "mydev"
        and scores.dtype == torch.float32
        and scores.dim() == 2
        and not scores.requires_grad
        and not torch._C._are_functorch_transforms_active()
        and forward_ad.unpack_dual(scores).tangent is None
    )


def _fused(processors: Iterable[Any]) -> list[Any]:
    fused: list[Any] = []
    for processor in processors:
        if (step := _step_of(processor)) is None:
            fused.append(processor)
            continue
        if not (fused and isinstance(fused[-1], _Truncation) and fused[-1].can_end_with(step)):
            fused.append(_Truncation())
        fused[-1].steps[step] = processor
    return fused


@patch(f"{_MODULE}:LogitsProcessorList.__call__", feature="sampling in few launches", needs=list(_STEPS.values()))
def _(original: Function, self: Any, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
    is_ours = not torch.compiler.is_compiling() and getattr(scores, "is_mydev", False) and device.engine() != "host"
    return original(
        sys.modules[_MODULE].LogitsProcessorList(_fused(self)) if is_ours else self, input_ids, scores, **kwargs
    )
