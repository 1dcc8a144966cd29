"""Registers the device with Inductor."""

from typing import Any

from torch._inductor.codegen.common import register_backend_for_device, register_device_op_overrides
from torch._inductor.scheduler import BaseScheduling

from torch_mydev.compile import patches, switches  # noqa: F401 (they register their patches)
from torch_mydev.compile.aot import AotWrapper
from torch_mydev.compile.host import HostScheduling
from torch_mydev.compile.passes import GraphPasses
from torch_mydev.compile.wrapper import DeviceLines, Wrapper
from torch_mydev.device._utils import uses_host_memory


class Scheduling:
    """The engine's code generator. Inductor wants a class, long before the engine is chosen."""

    def __new__(cls, scheduler: Any) -> BaseScheduling:
        from torch_mydev.compile.cuda.scheduling import CudaScheduling

        return HostScheduling(scheduler) if uses_host_memory() else CudaScheduling(scheduler)


def install() -> None:
    register_backend_for_device("mydev", Scheduling, Wrapper, AotWrapper, device_custom_pass=GraphPasses())
    register_device_op_overrides("mydev", DeviceLines())
