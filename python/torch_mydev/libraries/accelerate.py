"""Accelerate finds mydev through torch.accelerator in one process, but not under torchrun."""

import os
import warnings
from types import ModuleType
from typing import Any

import torch

from torch_mydev import device
from torch_mydev.libraries._patching import Patches, Wrapper, around, device_of_this_rank


def _patch_state(state: ModuleType) -> None:
    if not hasattr(state, "get_torch_accelerator_backend"):
        warnings.warn(
            "patch_libraries(): this release of Accelerate does not know mydev, and would keep models on the CPU. "
            'Run `pip install "accelerate>=1.16"`.',
            stacklevel=1,
        )

    @around(state.PartialState, "_prepare_backend")
    def _(
        original: Wrapper, self: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: str | None = None
    ) -> Any:
        if cpu or int(os.environ.get("LOCAL_RANK", -1)) == -1:
            return original(self, cpu, sagemaker_dp, backend)
        self.device = device_of_this_rank()
        device.set_device(self.device)
        return backend or torch.distributed.get_default_backend_for_device("mydev"), state.DistributedType.MULTI_GPU


PATCHES: Patches = {"accelerate.state": _patch_state}
