"""Lets Dynamo trace through torch.mydev's functions, as it does through torch.cuda's."""

import torch

from torch_mydev import device as mydev

_CONSTANT = (mydev.is_available, mydev.device_count, mydev.engine, mydev.is_bf16_supported, mydev.is_tf32_supported)


def install() -> None:
    for function in _CONSTANT:
        torch.compiler.assume_constant_result(function)
