"""Lets `import torch` alone register mydev when MYDEV_AUTOLOAD=1 or MYDEV_REDIRECT_CUDA=1.

PyTorch imports this in every process. It is not part of torch_mydev, because importing that registers the device.
"""

import importlib
import os
import warnings


def is_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in ("1", "true", "on", "yes", "", "0", "false", "off", "no"):
        # An exception here would make `import torch` fail.
        warnings.warn(f"{variable} is '{value}', so it is ignored. Set it to 0 or 1.", stacklevel=2)
    return value in ("1", "true", "on", "yes")


def autoload() -> None:
    if is_on("MYDEV_AUTOLOAD") or is_on("MYDEV_REDIRECT_CUDA"):
        importlib.import_module("torch_mydev")
