"""Turns the many ways of naming a device into an ordinal."""

import contextlib
import operator
import threading
from collections.abc import Iterator
from typing import TypeAlias

import torch

from torch_mydev import _C

DeviceLike: TypeAlias = torch.device | str | int | None


class _Thread(threading.local):
    is_hidden = False


this_thread = _Thread()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """A context in which is_available() tells this thread no."""
    previous, this_thread.is_hidden = this_thread.is_hidden, True
    try:
        yield
    finally:
        this_thread.is_hidden = previous


def is_redirected() -> bool:
    """Whether "cuda" means mydev. Libraries then find the device by themselves."""
    return torch.device("cuda").type == "mydev"


def _lazy_init() -> None:
    """Starts the engine. PyTorch calls this, by name, before the first use of the device."""
    if not _C.has_started() or _C.in_bad_fork():
        _C.start()


def _get_device_index(device: DeviceLike, optional: bool = False, allow_cpu: bool = False) -> int:
    """As torch.cuda's function of this name: -1 for the CPU, and no check that the device exists."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if allow_cpu and device.type == "cpu":
            return -1
        if device.type != "mydev":
            raise ValueError(f"Expected a mydev device, but got: {device}")
        device = device.index
    if device is not None:
        return operator.index(device)
    if not optional:
        raise ValueError("Expected a device with an index, such as 'mydev:0', or an integer.")
    _lazy_init()
    return _C.resolve_device(-1)


def ordinal(device: DeviceLike) -> int:
    """The ordinal of a device that exists. None, "mydev" and negative numbers mean the current device."""
    _lazy_init()
    return _C.resolve_device(_get_device_index(device, optional=True))


def uses_host_memory() -> bool:
    """Whether the CPU can address the device's memory, as on the host engine."""
    _lazy_init()
    return _C.engine_info()["host_memory"]
