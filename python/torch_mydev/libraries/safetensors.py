"""safetensors refuses the name "mydev", but takes an integer as an ordinal of the accelerator.

It maps the file, whose pages transformers would keep resident beside their copies until the last weight is in.
"""

import ctypes
import mmap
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


@patch("transformers.core_model_loading:_materialize_copy", feature="unmapping each weight once it is on mydev")
def _(original: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if type(tensor).__name__ != "PySafeSlice":
        return original(tensor, *args, **kwargs)
    mapped = tensor[...]
    result = original(mapped, *args, **kwargs)
    if result.device.type == "mydev" and mapped.is_cpu and mapped.is_contiguous():
        # Only its own whole pages. They would be read from the file again.
        start = mapped.data_ptr() + -mapped.data_ptr() % mmap.PAGESIZE
        pages = max(mapped.data_ptr() + mapped.nbytes - start, 0) // mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(pages * mmap.PAGESIZE), mmap.MADV_DONTNEED)
    return result
