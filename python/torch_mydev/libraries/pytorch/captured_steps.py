"""Refuses optimizer steps that a graph would replay wrongly. PyTorch's own check knows only CUDA and XPU."""

import weakref
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torch_mydev import _C

# During a captured step, the parameters that had no state before it.
_without_state: weakref.WeakKeyDictionary[Optimizer, list[torch.Tensor]] = weakref.WeakKeyDictionary()


def register() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _is_captured() -> bool:
    return not torch.compiler.is_compiling() and _C.has_started() and _C.is_current_stream_capturing()


def _before_step(optimizer: Optimizer, *_: Any) -> None:
    if not _is_captured():
        return
    stateless = []
    for group in optimizer.param_groups:
        for parameter in (item for item in group["params"] if item.device.type == "mydev"):
            if not (state := optimizer.state.get(parameter)):
                stateless.append(parameter)
            # Adagrad's count matters only to its decay.
            elif "step" in state and group.get("lr_decay") != 0 and getattr(state["step"], "is_cpu", True):
                raise RuntimeError(
                    f"{type(optimizer).__name__}.step(): during graph capture the count of steps must be on the "
                    "device, or every replay would repeat this step's. Make the optimizer with capturable=True "
                    "(Adagrad: fused=True)."
                )
    _without_state[optimizer] = stateless


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    if not _is_captured():
        return
    # No kernel has run, so what the step made holds nothing.
    made = [optimizer.state.pop(parameter, None) for parameter in _without_state.pop(optimizer, [])]
    if any(value is not None for state in made if state for value in state.values()):
        raise RuntimeError(
            f"{type(optimizer).__name__}.step(): its first step cannot be taken during graph capture, since every "
            "replay would start the state anew. Take one step before the capture, with capturable=True if it has that."
        )
