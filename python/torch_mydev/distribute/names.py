"""Device names, and the scopes that complete partial ones."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any

import torch

from torch_mydev import _C
from torch_mydev import device as mydev

Parts = dict[str, Any]

_scope: ContextVar[Parts | None] = ContextVar("device_scope", default=None)


@dataclass(frozen=True)
class DeviceName:
    """A complete name, which prints as "/job:localhost/replica:0/task:0/device:MYDEV:1"."""

    job: str
    replica: int
    task: int
    type: str
    index: int

    def __str__(self) -> str:
        return f"/job:{self.job}/replica:{self.replica}/task:{self.task}/device:{self.type.upper()}:{self.index}"

    @property
    def device(self) -> torch.device:
        """The device in this process; a ValueError if it is another task's, or does not exist."""
        if (self.replica, self.task) != (0, _own_task()):
            raise ValueError(
                f"{self} belongs to another task; this process is replica 0, task {_own_task()}. "
                "Use torch.distributed to send data there."
            )
        count = 1 if self.type == "cpu" else mydev.device_count()
        if self.index >= count:
            raise ValueError(f"{self} does not exist. Use a {self.type} index from 0 to {count - 1}.")
        return torch.device("cpu") if self.type == "cpu" else torch.device(self.type, self.index)


Name = str | torch.device | DeviceName


def _own_task() -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(os.environ.get("GROUP_RANK", 0)) if distributed else 0


def _complete(outer: Parts, name: Name) -> Parts:
    if not isinstance(name, Name):
        raise ValueError(f"{name!r} is not a device name. Pass a string such as 'mydev:1', or a torch.device.")
    inner = asdict(name) if isinstance(name, DeviceName) else _C.parse_device_name(str(name))
    parts = outer | inner
    # An index counts devices of one type.
    if "index" not in inner and parts.get("type") != outer.get("type"):
        parts.pop("index", None)
    return parts


@contextlib.contextmanager
def scope(name: Name) -> Iterator[None]:
    """Within it, on this thread, `resolve` takes from `name` the parts that its own argument leaves out."""
    token = _scope.set(_complete(_scope.get() or {}, name))
    try:
        yield
    finally:
        _scope.reset(token)


def resolve(name: Name = "") -> DeviceName:
    """Completes a name from the enclosing scopes, and then from this task and its current device."""
    parts = {"job": "localhost", "replica": 0, "task": _own_task(), "type": "mydev"}
    parts |= _complete(_scope.get() or {}, name)
    if "index" not in parts:
        parts["index"] = mydev.current_device() if parts["type"] == "mydev" else 0
    return DeviceName(**parts)  # type: ignore[arg-type]


def resolve_distinct(names: Name | Iterable[Name]) -> tuple[DeviceName, ...]:
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not given:
        raise ValueError("The list of devices is empty. Name at least one.")
    resolved = tuple(map(resolve, given))
    # Jobs are labels: two of them may name one device.
    places = [(name.replica, name.task, name.type, name.index) for name in resolved]
    for position, place in enumerate(places):
        if (first := places.index(place)) != position:
            raise ValueError(
                f"'{given[position]}' is a duplicate of '{given[first]}': both are {resolved[first]}. "
                "Name each device once."
            )
    return resolved
