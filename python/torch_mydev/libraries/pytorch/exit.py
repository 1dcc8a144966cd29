"""Keeps a program that ends with a backward pass from aborting.

backward() returns before the device's autograd thread has dropped the pass's Python objects. If the interpreter starts
to shut down in between, it ends that thread inside a C++ destructor. PyTorch has no call that waits for it.
The same goes for Gloo's threads and the tensors of the last collective.
"""

import atexit
import contextlib
import time
from pathlib import Path

_LONGEST_WAIT_SECONDS = 2


def register() -> None:
    atexit.register(_wait_for_autograd_threads)


def _wait_for_autograd_threads() -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    # Twice, since a thread also sleeps while it waits for the lock that this one holds.
    while (_is_any_running() or _is_any_running()) and time.monotonic() < deadline:
        pass


def _is_any_running() -> bool:
    time.sleep(0.001)
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            name, _, state = (thread / "stat").read_bytes().rpartition(b") ")
            if (b"(pt_autograd" in name or b"(pt_gloo_runloop" in name) and not state.startswith(b"S"):
                return True
    return False
