"""safetensors refuses the name "mydev", but takes an integer as an ordinal of the accelerator."""

from typing import Any

from torch_mydev.device._utils import ordinal
from torch_mydev.patches import Function, patch

_FEATURE = "loading safetensors with device='mydev'"


@patch("safetensors:safe_open", feature=_FEATURE)
@patch("safetensors.torch:safe_open", feature=_FEATURE, is_optional=True)
def _(original: Function, filename: Any, framework: str, device: Any = "cpu", *args: Any, **kwargs: Any) -> Any:
    if str(device).partition(":")[0] == "mydev":
        device = ordinal(device)
    return original(filename, framework, device, *args, **kwargs)
