"""sentence-transformers picks its default device from a fixed list."""

from torch_mydev.libraries._placement import device_of_this_rank
from torch_mydev.libraries.pytorch.first_use import is_in_use
from torch_mydev.patches import Function, patch

_FEATURE = "mydev as the default device of sentence-transformers"


@patch("sentence_transformers.util:get_device_name", feature=_FEATURE)
@patch("sentence_transformers.base.model:get_device_name", feature=_FEATURE, is_optional=True)
def _(original: Function) -> str:
    return str(device_of_this_rank()) if is_in_use() else original()
