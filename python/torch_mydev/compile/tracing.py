"""Lets Dynamo trace through torch.mydev's functions, as it does through torch.cuda's."""

import contextlib
from typing import Any

import torch

from torch_mydev import device as mydev
from torch_mydev.compile import recomputed_random  # noqa: F401 (it registers patches that every back end needs)
from torch_mydev.device._utils import DeviceLike

_CONSTANT = (mydev.is_available, mydev.device_count, mydev.engine, mydev.is_bf16_supported, mydev.is_tf32_supported)


def _current_device() -> int:
    return torch.accelerator.current_device_index()


def _stream(stream: torch.Stream | None) -> Any:
    return contextlib.nullcontext() if stream is None else stream


def _synchronize(device: DeviceLike = None) -> None:
    torch.accelerator.synchronize(_current_device() if device is None else device)


def install() -> None:
    for function in _CONSTANT:
        torch.compiler.assume_constant_result(function)
    # Dynamo knows these under torch.accelerator's names. Not current_stream(): Dynamo's stream has no `mydev_stream`.
    for substitute in _current_device, _stream, _synchronize:
        function = getattr(mydev, substitute.__name__[1:])
        # Under the redirect it already knows them as torch.cuda's.
        if function is not getattr(torch.cuda, function.__name__):
            torch.compiler.substitute_in_graph(function)(substitute)
