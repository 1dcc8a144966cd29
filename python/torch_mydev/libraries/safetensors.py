"""safetensors refuses the name "mydev", but takes an integer as an ordinal of the accelerator."""

from typing import Any

import torch

from torch_mydev import device as mydev
from torch_mydev.libraries._patching import Patches


def _patch_safe_open(module: Any) -> None:
    original = module.safe_open

    # A class, like the original, so that it still works in annotations.
    class safe_open:
        def __new__(cls, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
            if str(device).partition(":")[0] == "mydev":
                index = torch.device(device).index
                device = mydev.current_device() if index is None else index
            return original(filename, framework, device, **options)

    module.safe_open = safe_open


PATCHES: Patches = {"safetensors": _patch_safe_open, "safetensors.torch": _patch_safe_open}
