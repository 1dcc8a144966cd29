"""Makes libraries that hard-code their devices treat mydev as they treat CUDA, from its first use. One module each."""

from torch_mydev import _first_use
from torch_mydev.libraries import (  # noqa: F401
    accelerate,
    kernels,
    lightning,
    peft,
    safetensors,
    sentence_transformers,
    transformers,
)

__all__ = ["patch_libraries"]


def patch_libraries() -> None:
    """Has libraries choose mydev from now on, as they do after its first use. It imports none and starts nothing."""
    _first_use.request()
