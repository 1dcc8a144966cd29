"""Accelerate finds mydev through torch.accelerator in one process, but not under torchrun."""

import os
import sys
import warnings
from typing import Any

import torch

from torch_mydev import device
from torch_mydev.device._utils import is_redirected
from torch_mydev.libraries._placement import device_of_this_rank, refuse_move_to_cpu
from torch_mydev.libraries.pytorch.first_use import is_in_use
from torch_mydev.patches import Function, patch


def check_placement(accelerator: Any, model: torch.nn.Module) -> None:
    asked_for_cpu = getattr(accelerator.state, "_cpu", True) or "ACCELERATE_TORCH_DEVICE" in os.environ
    if accelerator.device.type == "cpu" and not asked_for_cpu and is_in_use():
        refuse_move_to_cpu(model, "Accelerate")


@patch("accelerate.state:PartialState._prepare_backend", feature="Accelerate under torchrun")
def _(original: Function, self: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: str | None = None) -> Any:
    if is_redirected():
        return original(self, cpu, sagemaker_dp, backend)
    state = sys.modules["accelerate.state"]
    knows_mydev = hasattr(state, "get_torch_accelerator_backend")
    if not knows_mydev and not cpu and is_in_use():
        warnings.warn(
            'This release of Accelerate does not know mydev. Run `pip install "accelerate>=1.16"`.', stacklevel=1
        )
    chooses_mydev = not cpu and (knows_mydev or is_in_use()) and device.is_available()
    if not chooses_mydev or int(os.environ.get("LOCAL_RANK", -1)) == -1:
        return original(self, cpu, sagemaker_dp, backend)
    self.device = device_of_this_rank()
    device.set_device(self.device)
    return backend or torch.distributed.get_default_backend_for_device("mydev"), state.DistributedType.MULTI_GPU


@patch("accelerate.accelerator:Accelerator.prepare_model", feature="refusing to move a mydev model to the CPU")
def _(
    original: Function, self: Any, model: Any, device_placement: bool | None = None, *args: Any, **kwargs: Any
) -> Any:
    if self.device_placement if device_placement is None else device_placement:
        check_placement(self, model)
    return original(self, model, device_placement, *args, **kwargs)
