"""Lets a compiled, checkpointed backward pass draw the forward pass's random numbers again.

PyTorch's two ops for that know a fixed list of devices. They are traced as for the CPU, so our generator's state
travels at the start of a tensor as large as the CPU generator's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims import rng_prims

from torch_mydev.device.random import get_rng_state, set_rng_state


def install() -> None:
    _add_kernel(rng_prims.run_and_save_rng_state, _run_and_save)
    _add_kernel(rng_prims.run_with_rng_state, _run_with_saved)


def _add_kernel(op: Any, kernel: Callable[..., Any]) -> None:
    key = torch._C.DispatchKey.BackendSelect
    original = op.py_kernels[key]

    def select(*args: Any, **kwargs: Any) -> Any:
        places = [kwargs.get("device"), *(getattr(argument, "device", argument) for argument in args)]
        ours = [place for place in places if isinstance(place, torch.device) and place.type == "mydev"]
        return kernel(ours[0], *args, **kwargs) if ours else original(*args, **kwargs)

    op.py_kernels[key] = select
    op._dispatch_cache.clear()


def _run_and_save(place: torch.device, op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    state, padded = get_rng_state(place), torch.zeros_like(torch.get_rng_state())
    padded[: len(state)] = state
    return padded, op(*args, **kwargs)


def _run_with_saved(
    place: torch.device, saved: torch.Tensor, op: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    current = get_rng_state(place)
    set_rng_state(saved[: len(current)].cpu().clone(), place)
    try:
        return op(*args, **kwargs)
    finally:
        set_rng_state(current, place)
