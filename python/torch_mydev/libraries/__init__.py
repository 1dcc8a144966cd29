"""Makes libraries that hard-code their devices treat mydev as they treat CUDA. One module a library."""

import functools
from types import ModuleType

from torch_mydev._import_hooks import after_import
from torch_mydev.libraries import accelerate, kernels, lightning, safetensors, sentence_transformers, transformers

__all__ = ["patch_libraries"]


def _patch(*libraries: ModuleType) -> None:
    for library in libraries:
        for module_name, patch in library.PATCHES.items():
            after_import(module_name, patch)


@functools.cache
def patch_libraries() -> None:
    """Patches the libraries that are imported now, and the others when they are. It imports none of them itself."""
    _patch(accelerate, lightning, safetensors, sentence_transformers, transformers)


# Not opt-in: this one changes no choice of device, and only lifts an error on models that are on mydev already.
_patch(kernels)
