"""The mirror of `torch.cuda`.

`default_generators` holds each device's generator; `has_half` is true and `has_magma` false.
`OutOfMemoryError` and `AcceleratorError` are PyTorch's own.
`compile_kernel` is also in `torch_mydev.kernels`, and `get_amp_supported_dtype` in `torch.mydev.amp`.
"""

# ruff: noqa: F401, F403
from typing import Any as _Any

from torch import AcceleratorError, OutOfMemoryError

from torch_mydev import _C
from torch_mydev.device import amp, devices, graphs, memory, nvtx, random, streams

# PyTorch looks up these private names on every device module.
from torch_mydev.device._utils import _get_device_index, _lazy_init
from torch_mydev.device.amp import get_amp_supported_dtype
from torch_mydev.device.devices import *
from torch_mydev.device.devices import _exchange_device, _maybe_exchange_device
from torch_mydev.device.graphed_callables import *
from torch_mydev.device.graphs import *
from torch_mydev.device.memory import *
from torch_mydev.device.random import *
from torch_mydev.device.streams import *
from torch_mydev.kernels import compile_kernel

_is_in_bad_fork = _C.in_bad_fork

has_half = True
has_magma = False


def __getattr__(name: str) -> _Any:
    # C++ can start the engine too, so this is no plain variable. Checkpointing saves our RNG state only if it is true.
    if name == "_initialized":
        return _C.has_started()
    if name == "default_generators":
        return tuple(_C.default_generator(index) for index in range(devices.device_count()))
    raise AttributeError(f"module 'torch.mydev' has no attribute '{name}'")
