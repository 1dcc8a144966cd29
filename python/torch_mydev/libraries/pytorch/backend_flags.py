"""`torch.backends.mydev`: another name for torch.backends.cuda's switches, which our kernels obey too."""

import sys
from typing import Any

import torch


def register() -> None:
    sys.modules["torch.backends.mydev"] = torch.backends.mydev = sys.modules[__name__]  # type: ignore[attr-defined]


def is_built() -> bool:
    return True


def __getattr__(name: str) -> Any:
    if name == "matmul" or "sdp" in name:
        return getattr(torch.backends.cuda, name)
    raise AttributeError(f"module 'torch.backends.mydev' has no attribute '{name}'")
