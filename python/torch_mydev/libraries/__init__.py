"""Makes libraries that hard-code their devices treat mydev as they treat CUDA, from its first use. One module each."""

from torch_mydev.libraries import (  # noqa: F401
    accelerate,
    bitsandbytes,
    generation,
    gguf,
    kernels,
    lightning,
    peft,
    safetensors,
    sampling,
    sentence_transformers,
    torchao,
    transformers,
)
from torch_mydev.libraries.pytorch import first_use

__all__ = ["patch_libraries"]


def patch_libraries() -> None:
    """Has libraries choose mydev from now on, as they do after its first use. It imports none and starts nothing."""
    first_use.request()
