"""Lets `import torch` alone register mydev when MYDEV_AUTOLOAD=1.

PyTorch imports this in every process. It is not part of torch_mydev, because importing that registers the device.
"""

import importlib
import os
import warnings


def autoload() -> None:
    value = os.environ.get("MYDEV_AUTOLOAD", "").strip().lower()
    if value in ("1", "true", "on"):
        importlib.import_module("torch_mydev")
    elif value not in ("", "0", "false", "off"):
        # An exception here would make `import torch` fail.
        warnings.warn(f"MYDEV_AUTOLOAD is '{value}', so mydev was not loaded. Set it to 0 or 1.", stacklevel=2)
