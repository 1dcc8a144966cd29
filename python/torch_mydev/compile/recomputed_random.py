"""Lets a compiled, checkpointed backward pass draw the forward pass's random numbers again.

PyTorch's two ops for that know a fixed list of devices. They are traced as for the CPU, so our generator's state
travels at the start of a tensor as large as the CPU generator's.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_mydev.device.random import get_rng_state, set_rng_state
from torch_mydev.patches import Function, patch

_FEATURE = "compiling checkpointed dropout"


@patch("torch._prims.rng_prims:get_device", feature=_FEATURE)
def _trace_as_the_cpu(original: Function, args: Any, kwargs: Any) -> str | None:
    device_type = original(args, kwargs)
    return "cpu" if device_type == "mydev" else device_type


def _dispatch(kernel: Function, original: Function, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    places = [kwargs.get("device"), *(getattr(argument, "device", argument) for argument in args)]
    ours = [place for place in places if isinstance(place, torch.device) and place.type == "mydev"]
    if ours and key == torch._C.DispatchKey.BackendSelect:
        return kernel(ours[0], *args, **kwargs)
    return original(key, *args, **kwargs)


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


for _op, _kernel in ("run_and_save_rng_state", _run_and_save), ("run_with_rng_state", _run_with_saved):
    patch(f"torch._prims.rng_prims:{_op}.dispatch", feature=_FEATURE)(functools.partial(_dispatch, _kernel))
