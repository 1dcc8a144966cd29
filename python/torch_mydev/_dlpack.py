"""Makes torch.from_dlpack() work on mydev tensors. Tensor.__dlpack_device__ knows no renamed PrivateUse1 device."""

import functools

import torch
from torch.utils.dlpack import DLDeviceType


def register() -> None:
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> tuple[DLDeviceType, int]:
        if self.device.type != "mydev" or torch.overrides.has_torch_function_unary(self):
            return original(self)  # type: ignore[return-value]
        return DLDeviceType.kDLExtDev, self.device.index

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]
