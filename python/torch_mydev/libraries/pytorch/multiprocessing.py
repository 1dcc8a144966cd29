"""Tensors between processes. On the host engine they move to shared memory, as the CPU's do; a GPU lends its own."""

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import torch
from torch import UntypedStorage

from torch_mydev import _C
from torch_mydev.device import _loans
from torch_mydev.device._utils import uses_host_memory
from torch_mydev.patches import Function, extend, patch

_FEATURE = "sharing mydev tensors between processes"


def register() -> None:
    @extend("torch.multiprocessing.reductions:reduce_storage", feature=_FEATURE)
    def _(module: ModuleType) -> None:
        def reduce(storage: UntypedStorage) -> Any:
            return _reduce_storage(storage) if storage.device.type == "mydev" else module.reduce_storage(storage)

        ForkingPickler.register(UntypedStorage, reduce)

    @patch("torch:UntypedStorage.share_memory_", feature=_FEATURE)
    def _(original: Function, self: UntypedStorage, *args: Any, **kwargs: Any) -> UntypedStorage:
        if self.device.type != "mydev":
            return original(self, *args, **kwargs)
        if uses_host_memory():
            _share(self)
        return self

    @patch("torch:UntypedStorage.is_shared", feature=_FEATURE)
    def _(original: Function, self: UntypedStorage, /) -> bool:
        if self.device.type != "mydev":
            return original(self)
        return not uses_host_memory() or _C.cpu_storage_behind(self) is not None


def _share(storage: UntypedStorage) -> UntypedStorage:
    memory = _C.cpu_storage_behind(storage)
    if memory is None:
        memory = storage.cpu().share_memory_()
        _C.move_to_cpu_storage(storage, memory)
    return memory


def _reduce_storage(storage: UntypedStorage) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    if uses_host_memory():
        try:
            return _rebuild_shared, (_share(storage), storage.device)
        except RuntimeError:  # A graph or NumPy holds its memory, which therefore cannot move.
            return _rebuild_copy, (storage.cpu(), storage.device)
    # A worker is done with its batch, and may end before that is used.
    if torch.utils.data.get_worker_info() is not None or storage.nbytes() == 0:
        return _rebuild_copy, (storage.cpu(), storage.device)
    try:
        return _loans.borrow, (_loans.lend(storage),)
    except Exception as error:  # A queue pickles in a thread of its own, which would leave the receiver waiting.
        return _refuse, (f"The sender could not share its memory ({error}).",)


def _rebuild_shared(memory: UntypedStorage, device: torch.device) -> UntypedStorage:
    if not uses_host_memory():
        _refuse("The sender runs on the host engine, and this process does not.")
    storage = UntypedStorage(0, device=device)
    _C.move_to_cpu_storage(storage, memory)
    return storage


def _rebuild_copy(memory: UntypedStorage, device: torch.device) -> UntypedStorage:
    return UntypedStorage(memory.nbytes(), device=device).copy_(memory)


def _refuse(reason: str) -> None:
    raise RuntimeError(f"A mydev tensor cannot be received. {reason} Send tensor.cpu() instead.")
