"""What Dynamo and Inductor ask about a device."""

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

from torch_mydev import _C
from torch_mydev import device as mydev


class MydevInterface(DeviceInterface):
    device = mydev.device
    Event = mydev.Event
    Stream = mydev.Stream

    class Worker:
        set_device = staticmethod(mydev.set_device)
        current_device = staticmethod(mydev.current_device)
        get_device_properties = staticmethod(mydev.get_device_properties)

    current_device = staticmethod(mydev.current_device)
    set_device = staticmethod(mydev.set_device)
    exchange_device = maybe_exchange_device = staticmethod(mydev._exchange_device)
    device_count = staticmethod(mydev.device_count)
    is_available = staticmethod(mydev.is_available)
    stream = staticmethod(mydev.stream)
    current_stream = staticmethod(mydev.current_stream)
    set_stream = staticmethod(mydev.set_stream)
    synchronize = staticmethod(mydev.synchronize)
    is_bf16_supported = staticmethod(mydev.is_bf16_supported)
    memory_allocated = staticmethod(mydev.memory_allocated)

    @staticmethod
    def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
        _C.set_current_stream(device_index, stream_id)

    @staticmethod
    def get_raw_stream(device_idx: int) -> int:
        return mydev.current_stream(device_idx).mydev_stream

    @staticmethod
    def get_compute_capability(device: torch.types.Device = None) -> int:
        major, minor = mydev.get_device_capability(device)
        return 10 * major + minor


def install() -> None:
    register_interface_for_device("mydev", MydevInterface)
