import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_mydev import device

Patches = dict[str, Callable[[ModuleType], None]]
Wrapper = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Wrapper], None]:
    """Replaces a function, method or cached property by the decorated one, whose first argument is the original."""

    def install(wrapper: Wrapper) -> None:
        try:
            existing = inspect.getattr_static(owner, name)
        except AttributeError:
            raise RuntimeError(
                f"patch_libraries(): {owner.__name__}.{name} does not exist in this release of the library. "
                "Install a release that docs/libraries.md names, or pass it device='mydev' yourself."
            ) from None
        is_property = isinstance(existing, functools.cached_property)
        original = existing.func if is_property else getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        if is_property:
            existing.func = patched
        else:
            setattr(owner, name, staticmethod(patched) if isinstance(existing, staticmethod) else patched)

    return install


def device_of_this_rank() -> torch.device:
    return torch.device("mydev", max(int(os.environ.get("LOCAL_RANK", 0)), 0) % device.device_count())
