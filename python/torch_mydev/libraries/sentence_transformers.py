"""sentence-transformers picks its default device from a fixed list."""

from types import ModuleType

from torch_mydev.libraries._patching import Patches, around, device_of_this_rank


def _patch_default_device(module: ModuleType) -> None:
    around(module, "get_device_name")(lambda original: str(device_of_this_rank()))


PATCHES: Patches = {
    "sentence_transformers.util": _patch_default_device,
    "sentence_transformers.base.model": _patch_default_device,
}
