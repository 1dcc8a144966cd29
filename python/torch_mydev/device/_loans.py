"""The CUDA engine's memory, lent to other processes. The sender keeps it until the receiver says that it is done."""

import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torch_mydev import _C

_FLAGS_PER_FILE = 4096


class Loan(NamedTuple):
    handle: bytes
    offset: int
    size: int
    ordinal: int
    lender: int  # Its process id.
    number: int
    is_returned: Tensor  # In shared memory.


class _Lent(NamedTuple):
    memory: Tensor
    is_returned: Tensor


def _flags() -> Iterator[Tensor]:
    while True:
        yield from torch.zeros(_FLAGS_PER_FILE, dtype=torch.bool, device="cpu").share_memory_()


_lock = threading.RLock()
_unused_flags = enumerate(_flags())
_lent: dict[int, _Lent] = {}


def lend(storage: UntypedStorage) -> Loan:
    collect()
    index = storage.device.index
    # The receiver cannot wait for our streams.
    torch.accelerator.synchronize(index)
    handle, offset = _C.share_memory(storage.data_ptr(), index)
    memory = _C.exported_alias(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
    with _lock:
        number, flag = next(_unused_flags)
        _lent[number] = _Lent(memory, flag)
    return Loan(handle, offset, storage.nbytes(), index, os.getpid(), number, flag)


class _Borrowed:
    """Dropped once no tensor and no queued work uses the memory."""

    def __init__(self, mapping: object, is_returned: Tensor) -> None:
        self._mapping, self._is_returned = mapping, is_returned.untyped_storage()
        self._place = is_returned.storage_offset()

    def __del__(self) -> None:
        del self._mapping
        self._is_returned[self._place] = 1


def borrow(loan: Loan) -> UntypedStorage:
    # The driver refuses a process its own handles.
    if loan.lender == os.getpid():
        mapping: object = _lent[loan.number].memory
        address = _lent[loan.number].memory.data_ptr()
    else:
        address, mapping = _C.open_shared_memory(loan.handle, loan.offset, loan.ordinal)
    return _C.borrow_bytes(address, loan.size, loan.ordinal, _Borrowed(mapping, loan.is_returned)).untyped_storage()


def collect() -> None:
    with _lock:
        for number in [number for number, lent in _lent.items() if lent.is_returned]:
            del _lent[number]
