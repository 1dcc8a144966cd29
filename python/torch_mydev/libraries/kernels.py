"""Hugging Face's `kernels`, which transformers applies at load and on `train()`, raises for an unknown device."""

from types import ModuleType
from typing import Any

from torch_mydev.libraries._patching import Patches, Wrapper, around


def _patch_kernelize(module: ModuleType) -> None:
    # Absent in releases of transformers that do not apply it.
    if not hasattr(module, "_kernels_kernelize"):
        return

    @around(module, "_kernels_kernelize")
    def _(original: Wrapper, model: Any, **options: Any) -> Any:
        return model if options.get("device") == "mydev" else original(model, **options)


PATCHES: Patches = {"transformers.integrations.hub_kernels": _patch_kernelize}
