import os

import torch

from torch_mydev import device


def device_of_this_rank() -> torch.device:
    return torch.device("mydev", max(int(os.environ.get("LOCAL_RANK", 0)), 0) % device.device_count())


def refuse_move_to_cpu(model: torch.nn.Module, mover: str) -> None:
    """For an object that chose the CPU only because mydev was not yet in use."""
    if any(parameter.device.type == "mydev" for parameter in model.parameters()):
        raise RuntimeError(
            f"{mover} chose the CPU before mydev's first use, and would now move this model off mydev. Call "
            "torch_mydev.patch_libraries() at the start of the program, or move the model to the CPU yourself."
        )
