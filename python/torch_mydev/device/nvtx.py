"""torch.cuda.nvtx's ranges, which here appear in torch.profiler."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch.profiler import record_function

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]


class _OpenRanges(threading.local):
    def __init__(self) -> None:
        self.stack: list[record_function] = []


_open = _OpenRanges()


def range_start(msg: str) -> record_function:
    """Opens a range that need not nest, and returns it for `range_end()`."""
    return record_function(msg).__enter__()


def range_end(range_id: record_function) -> None:
    """Closes a range that `range_start()` opened."""
    range_id.__exit__(None, None, None)


def range_push(msg: str) -> int:
    """Opens a range on this thread, and returns its depth, from zero."""
    _open.stack.append(range_start(msg))
    return len(_open.stack) - 1


def range_pop() -> int:
    """Closes the innermost range and returns its depth, or -1 if none was open."""
    if not _open.stack:
        return -1
    range_end(_open.stack.pop())
    return len(_open.stack)


def mark(msg: str) -> None:
    """Records an instant."""
    range_end(range_start(msg))


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A context or decorator for a range, whose name is `msg` formatted with the other arguments."""
    with record_function(msg.format(*args, **kwargs) if args or kwargs else msg):
        yield
