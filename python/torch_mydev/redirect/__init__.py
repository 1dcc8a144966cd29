"""Makes "cuda" mean mydev. docs/architecture.md says how, and docs/cuda-scripts.md what a program then sees."""

import functools
import os

import torch

from torch_mydev import _C
from torch_mydev.libraries import patch_libraries
from torch_mydev.redirect import cuda_module, device_types, native_code, tensors, viewers


def redirect_cuda() -> None:
    """Makes "cuda" mean mydev from now on, here and in child processes. It implies `patch_libraries()`."""
    _install()
    os.environ["MYDEV_REDIRECT_CUDA"] = "1"


@functools.cache
def _install() -> None:
    if torch.cuda.is_initialized() and any(map(torch.cuda.memory_reserved, range(torch.cuda.device_count()))):
        raise RuntimeError(
            "redirect_cuda(): torch.cuda already holds memory on a GPU, and its tensors could not be mixed with later "
            "ones. Call it before any use of torch.cuda, or start with `python -m torch_mydev run`."
        )
    _C.redirect_cuda(viewers.VIEWERS)
    patch_libraries()
    cuda_module.register()
    device_types.register()
    native_code.register()
    tensors.register()
    viewers.register()
