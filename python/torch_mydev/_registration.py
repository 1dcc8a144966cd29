"""Tells PyTorch's Python side about the device. The C++ side registers itself when its library loads."""

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

import torch

_NAME = "mydev"
_UNCLAIMED = "privateuseone"


def register() -> None:
    _check_slot_is_free()
    _load_extension()
    torch.utils.rename_privateuse1_backend(_NAME)
    _register_device_module(importlib.import_module("torch_mydev.device"))
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    importlib.import_module("torch_mydev.libraries.pytorch").register()
    importlib.import_module("torch_mydev.compile").register()


def _check_slot_is_free() -> None:
    # Loading our library would replace the other backend's kernels.
    owner = torch._C._get_privateuse1_backend_name()
    if owner not in (_UNCLAIMED, _NAME):
        raise ImportError(
            f"torch_mydev cannot be imported: PyTorch has room for one external device, and '{owner}' has taken it. "
            "Use each in a process of its own. If the other one loads itself, set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )


def _load_extension() -> None:
    installed = torch.__version__.partition("+")[0]
    cure = "In its source tree, run `pip install --force-reinstall --no-deps --no-cache-dir .`."
    try:
        # Checked first: with another release, the library might load and then misbehave.
        built_for = (Path(__file__).parent / "lib" / "torch_version.txt").read_text().strip()
        if built_for == installed:
            importlib.import_module("torch_mydev._C")
            return
    except (ImportError, OSError) as error:
        raise ImportError(f"torch_mydev's compiled library does not load ({error}). {cure}") from error
    raise ImportError(
        f"torch_mydev was built for PyTorch {built_for}, but {installed} is installed. {cure} "
        f"Or go back with `pip install torch=={built_for}`."
    )


def _register_device_module(module: ModuleType) -> None:
    torch._register_device_module(_NAME, module)
    # Otherwise `import torch.mydev.amp` would run a second copy of that module.
    for name, submodule in list(sys.modules.items()):
        if name.startswith(f"{module.__name__}."):
            sys.modules[name.replace(module.__name__, f"torch.{_NAME}", 1)] = submodule


def warn_beside_cuda() -> None:
    # Unlike is_available(), the count does not open the driver.
    if torch.cuda.device_count() > 0:
        warnings.warn(
            "Importing torch_mydev makes mydev this process's accelerator, so backward passes on 'cuda' tensors will "
            "fail. Use 'mydev' throughout, or use torch.cuda in a process of its own.",
            stacklevel=2,
        )
