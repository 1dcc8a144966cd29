"""Hugging Face's `kernels`, which transformers applies at load and on `train()`, raises for an unknown device."""

from types import ModuleType
from typing import Any

from torch_mydev._import_hooks import after_import
from torch_mydev.patches import Function, patch


def _kernelize(original: Function, model: Any, **options: Any) -> Any:
    return model if options.get("device") == "mydev" else original(model, **options)


def _patch_if_installed(module: ModuleType) -> None:
    if hasattr(module, "_kernels_kernelize"):
        patch(f"{module.__name__}:_kernels_kernelize", feature="mydev models beside `kernels`")(_kernelize)


after_import("transformers.integrations.hub_kernels", _patch_if_installed)
