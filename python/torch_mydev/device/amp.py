"""torch.amp with the device filled in, as in torch.cuda.amp."""

import functools
from typing import Any

import torch

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "get_amp_supported_dtype"]


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The dtypes that autocast accepts."""
    return [torch.float16, torch.bfloat16, torch.float32]


class autocast(torch.amp.autocast):
    """A context in which mydev's ops run in mixed precision."""

    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__("mydev", dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """Scales a loss so that float16 gradients do not underflow. It takes `torch.amp.GradScaler`'s other arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("mydev", *args, **kwargs)


custom_fwd = functools.partial(torch.amp.custom_fwd, device_type="mydev")
custom_fwd.__doc__ = "Decorates an autograd function's `forward`, for use under autocast."
custom_bwd = functools.partial(torch.amp.custom_bwd, device_type="mydev")
custom_bwd.__doc__ = "Decorates an autograd function's `backward`, to run under its `forward`'s autocast state."
