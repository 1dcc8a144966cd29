"""Hugging Face's `kernels`, which transformers applies at load and on `train()`, raises for an unknown device."""

from typing import Any

from torch_mydev.device._utils import is_redirected
from torch_mydev.patches import Function, patch


# The name is there only if `kernels` is installed.
@patch(
    "transformers.integrations.hub_kernels:_kernels_kernelize",
    feature="mydev models beside Hugging Face's kernels",
    is_optional=True,
)
def _(original: Function, model: Any, **options: Any) -> Any:
    is_ours = options.get("device") == "mydev" or (options.get("device") == "cuda" and is_redirected())
    return model if is_ours else original(model, **options)
