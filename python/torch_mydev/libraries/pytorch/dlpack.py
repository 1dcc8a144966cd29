"""Makes torch.from_dlpack() work on mydev tensors. Tensor.__dlpack_device__ knows no renamed PrivateUse1 device."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_mydev.patches import Function, patch


def register() -> None:
    @patch("torch:Tensor.__dlpack_device__", feature="torch.from_dlpack() of mydev tensors")
    def _(original: Function, self: torch.Tensor) -> Any:
        if self.device.type != "mydev" or torch.overrides.has_torch_function_unary(self):
            return original(self)
        return DLDeviceType.kDLExtDev, self.device.index
