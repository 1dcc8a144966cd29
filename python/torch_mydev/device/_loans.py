"""The CUDA engine's memory, lent to other processes. The sender keeps it until the receiver says that it is done."""

import ctypes
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from torch_mydev import _C

_SLOTS_PER_FILE = 4096
_IN_TRANSIT, _RETURNED = 0, -1


class Loan(NamedTuple):
    handle: bytes
    offset: int
    size: int
    ordinal: int
    lender: int  # Its process id.
    number: int
    holder: Tensor  # In shared memory: the receiver's process id, or one of the two states above.


class _Lent(NamedTuple):
    memory: Tensor
    holder: Tensor


def _slots() -> Iterator[Tensor]:
    while True:
        yield from torch.zeros(_SLOTS_PER_FILE, dtype=torch.int32, device="cpu").share_memory_()


_lock = threading.RLock()
_unused_slots = enumerate(_slots())
_lent: dict[int, _Lent] = {}


def lend(storage: UntypedStorage) -> Loan:
    collect()
    index = storage.device.index
    # The receiver cannot wait for our streams.
    torch.accelerator.synchronize(index)
    handle, offset = _C.share_memory(storage.data_ptr(), index)
    memory = _C.exported_alias(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
    with _lock:
        number, holder = next(_unused_slots)
        _lent[number] = _Lent(memory, holder)
    return Loan(handle, offset, storage.nbytes(), index, os.getpid(), number, holder)


class _Borrowed:
    """Dropped once no tensor and no queued work uses the memory."""

    def __init__(self, mapping: object, holder: Tensor) -> None:
        self._mapping, self._holder = mapping, holder
        # Not an op: a destructor may run under any of PyTorch's modes.
        self._state = ctypes.c_int32.from_address(holder.data_ptr())
        self._state.value = os.getpid()

    def __del__(self) -> None:
        del self._mapping
        self._state.value = _RETURNED


def borrow(loan: Loan) -> UntypedStorage:
    # The driver refuses a process its own handles.
    if loan.lender == os.getpid():
        mapping: object = _lent[loan.number].memory
        address = _lent[loan.number].memory.data_ptr()
    else:
        address, mapping = _C.open_shared_memory(loan.handle, loan.offset, loan.ordinal)
    return _C.borrow_bytes(address, loan.size, loan.ordinal, _Borrowed(mapping, loan.holder)).untyped_storage()


def _is_over(holder: int) -> bool:
    """A process may end while it holds a tensor."""
    return holder == _RETURNED or (holder != _IN_TRANSIT and not os.path.exists(f"/proc/{holder}"))


def collect() -> None:
    with _lock:
        for number in [number for number, lent in _lent.items() if _is_over(int(lent.holder))]:
            del _lent[number]
