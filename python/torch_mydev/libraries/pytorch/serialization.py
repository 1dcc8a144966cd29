"""Loads checkpoints that were saved from a CUDA device."""

from typing import Any

import torch

# Just before PyTorch's own reader of "cuda" tags, which would raise.
_PRIORITY = 19


def register() -> None:
    torch.serialization.register_package(_PRIORITY, lambda storage: None, _restore_from_cuda)


def _restore_from_cuda(storage: Any, location: str) -> Any:
    if location.partition(":")[0] != "cuda" or torch.cuda.is_available():
        return None
    return torch.serialization.default_restore_location(storage, location.replace("cuda", "mydev"))
