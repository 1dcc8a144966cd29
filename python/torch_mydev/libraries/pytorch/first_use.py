"""Keeps a program that never uses the device as it is on stock PyTorch.

PyTorch and its libraries turn to the accelerator unasked once there is one. Until its first use, they leave it alone.
"""

from typing import Any

import torch

from torch_mydev import _C
from torch_mydev.device._utils import hidden
from torch_mydev.device.streams import _DEVICE_TYPE
from torch_mydev.patches import Function, patch

_is_requested = False


def request() -> None:
    """Counts as a use, without starting the engine."""
    global _is_requested
    _is_requested = True


def is_in_use() -> bool:
    return _is_requested or _C.has_started()


def hide_until_used(target: str, user: str, *, is_optional: bool = False) -> None:
    @patch(target, feature=f"keeping {user} off mydev until its first use", is_optional=is_optional)
    def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_use():
            return original(*args, **kwargs)
        with hidden():
            return original(*args, **kwargs)


def register() -> None:
    hide_until_used("torch.utils.data.dataloader:_BaseDataLoaderIter.__init__", "DataLoader")
    hide_until_used("torch.distributed.checkpoint.filesystem:_write_files_from_queue", "distributed checkpoints")

    feature = "keeping torch.compile off mydev until its first use"

    # torch.compile asks these two about any function. Before the start, their answers are known.
    @patch("torch._C:_accelerator_getDeviceIndex", feature=feature)
    def _(original: Function) -> int:
        return original() if _C.has_started() else 0

    @patch("torch._C:_accelerator_getStream", feature=feature)
    def _(original: Function, index: int, /) -> torch.Stream:
        if _C.has_started() or index != 0:
            return original(index)
        return torch.Stream(stream_id=0, device_index=0, device_type=_DEVICE_TYPE)
