"""Makes libraries that hard-code their devices treat mydev as they treat CUDA. One module a library."""

import functools

from torch_mydev._import_hooks import after_import
from torch_mydev.libraries import accelerate, lightning, safetensors, sentence_transformers, transformers

__all__ = ["patch_libraries"]


@functools.cache
def patch_libraries() -> None:
    """Patches the libraries that are imported now, and the others when they are. It imports none of them itself."""
    for library in (accelerate, lightning, safetensors, sentence_transformers, transformers):
        for module_name, patch in library.PATCHES.items():
            after_import(module_name, patch)
