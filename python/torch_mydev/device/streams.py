"""Streams and events. They are torch.Stream and torch.Event objects with torch.cuda's constructors."""

from typing import Any

import torch

from torch_mydev import _C
from torch_mydev.device._utils import DeviceLike, _lazy_init, ordinal

__all__ = [
    "Event",
    "ExternalStream",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "get_stream_from_external",
    "get_sync_debug_mode",
    "is_current_stream_capturing",
    "set_stream",
    "set_sync_debug_mode",
    "stream",
]

_DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1.value)
_SYNC_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2, 0: 0, 1: 1, 2: 2}
_sync_debug_mode = 0


class _EventType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Event) and instance.device.type == "mydev"


class Event(torch.Event, metaclass=_EventType):
    """A point in a stream's work. It belongs to the device on which it is first recorded."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Any:
        if interprocess:
            raise NotImplementedError("mydev events cannot be shared between processes.")
        if external:
            raise NotImplementedError("mydev events cannot be nodes of a graph. Pass external=False.")
        _lazy_init()
        # Methods such as elapsed_time() refuse an instance of a subclass.
        return torch.Event(device="mydev", enable_timing=enable_timing, blocking=blocking)


class Stream(torch.Stream):
    """A queue of work on one device. A negative priority is more urgent."""

    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> "Stream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, device=torch.device("mydev", ordinal(device)), priority=priority)

    @property
    def priority(self) -> int:
        """0, or -1 for an urgent stream."""
        return _C.stream_priority(self.device_index, self.stream_id)

    @property
    def mydev_stream(self) -> int:
        """The driver's handle; 0 for the default stream and on the host engine."""
        return _C.stream_handle(self.device_index, self.stream_id)

    cuda_stream = mydev_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol by which cuda.core and others take a stream: its version, and the handle."""
        return 0, self.mydev_stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least and the most urgent priority."""
        return 0, -1

    def __repr__(self) -> str:
        return f"<torch.mydev.Stream device={self.device} stream_id={self.stream_id}>"


class ExternalStream(Stream):
    """A CUDA stream that another library made, and must keep alive."""

    def __new__(cls, stream_ptr: int, device: DeviceLike = None) -> "ExternalStream":
        index = ordinal(device)
        return _stream_with_id(index, _C.adopt_stream(index, stream_ptr), cls)


def _stream_with_id(index: int, stream_id: int, cls: type[Stream] = Stream) -> Any:
    return Stream.__new__(cls, stream_id=stream_id, device_index=index, device_type=_DEVICE_TYPE)


def get_stream_from_external(data_ptr: int, device: DeviceLike = None) -> Stream:
    """The `ExternalStream` for a driver's handle."""
    return ExternalStream(data_ptr, device)


def current_stream(device: DeviceLike = None) -> Stream:
    """The stream on which the calling thread queues a device's work."""
    index = ordinal(device)
    return _stream_with_id(index, _C.current_stream_id(index))


def default_stream(device: DeviceLike = None) -> Stream:
    """The stream that is current until another is set."""
    return _stream_with_id(ordinal(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    """Makes a stream, and its device, current on the calling thread."""
    if stream is not None:
        index = ordinal(stream.device)
        _C.set_current_stream(index, stream.stream_id)
        _C.exchange_device(index)


class StreamContext:
    """A context in which a stream, and its device, are current. None does nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous += [current_stream(), current_stream(self.stream.device)]
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            set_stream(self._previous.pop())
            set_stream(self._previous.pop())


def stream(stream: torch.Stream | None) -> StreamContext:
    """The `StreamContext` of a stream."""
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    """Whether a graph is recording the current stream."""
    return _C.is_current_stream_capturing()


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """What happens when the host waits for a stream: "default" (0) nothing, "warn" (1) or "error" (2)."""
    global _sync_debug_mode
    if debug_mode not in _SYNC_DEBUG_MODES:
        raise RuntimeError(f"invalid value of debug_mode: {debug_mode!r}. Use 'default', 'warn' or 'error'.")
    _sync_debug_mode = _SYNC_DEBUG_MODES[debug_mode]
    _C.set_sync_debug_mode(_sync_debug_mode)


def get_sync_debug_mode() -> int:
    """The number of the mode that `set_sync_debug_mode()` set."""
    return _sync_debug_mode
