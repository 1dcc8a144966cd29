"""The engine, its devices and their properties."""

import dataclasses
import warnings
from uuid import UUID

import torch

from torch_mydev import _C
from torch_mydev.device._utils import DeviceLike, _get_device_index, _lazy_init, is_redirected, ordinal, this_thread

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "engine",
    "fallback_counts",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_tf32_supported",
    "set_device",
    "synchronize",
]


def engine() -> str:
    """What runs this process's work: "cuda", "sim" or "host"."""
    _lazy_init()
    return _C.engine_info()["name"]


def fallback_counts() -> dict[str, int]:
    """For each op without a CUDA kernel, how often its operands were copied to the CPU and back."""
    return _C.fallback_counts()


def init() -> None:
    """Starts the engine now, instead of at the device's first use."""
    _lazy_init()


def is_initialized() -> bool:
    """Whether the engine has started, and this process can use it."""
    return _C.has_started() and not _C.in_bad_fork()


def device_count() -> int:
    """The number of devices: zero, with a warning that says why, if none is available. It opens any NVIDIA driver."""
    try:
        return _C.count_devices()
    except RuntimeError as error:
        warnings.warn(f"mydev is not available: {error}", stacklevel=2)
        return 0


def is_available() -> bool:
    """False, with a warning that says why, if a setting is bad or the GPU that MYDEV_ENGINE asks for cannot be used."""
    if this_thread.is_hidden:
        return False
    try:
        _C.check_available()
    except RuntimeError as error:
        warnings.warn(f"mydev is not available: {error}", stacklevel=2)
        return False
    return True


def current_device() -> int:
    """The index of the calling thread's device."""
    return ordinal(None)


def _exchange_device(index: int) -> int:
    """Returns the previous device. A negative index does nothing."""
    if index < 0:
        return -1
    _lazy_init()
    return _C.exchange_device(index)


def _maybe_exchange_device(index: int) -> int:
    """Dynamo needs this to be another function than the last."""
    return _exchange_device(index)


def set_device(device: DeviceLike) -> None:
    """Sets the calling thread's device. A negative index does nothing."""
    _exchange_device(_get_device_index(device))


class device:
    """A context in which another device is current. A negative index does nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = _get_device_index(device, optional=True)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        _exchange_device(self.prev_idx)


class device_of(device):
    """A context in which the device of a tensor or storage is current, if it is a mydev device."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "mydev" else -1)


def synchronize(device: DeviceLike = None) -> None:
    """Waits for the work on all streams of a device, and raises any error that its kernels have flagged."""
    # The profiler calls this in any program.
    if device is not None or _C.has_started():
        # PyTorch skips the wait until it has used the device itself, and a user's kernel may have come first.
        torch.accelerator.current_device_index()
        torch.accelerator.synchronize(ordinal(device))


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """The fields have torch.cuda's names. The host engine reports capability 0.0, and its processors."""

    name: str
    uuid: UUID
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    L2_cache_size: int
    warp_size: int = 32
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    is_integrated: int = 0
    is_multi_gpu_board: int = 0

    @property
    def gcnArchName(self) -> str:
        """The name again, as on CUDA."""
        return self.name


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    """A device's `name`, `uuid`, `total_memory`, `multi_processor_count` and more, under torch.cuda's names."""
    fields = _C.device_properties(ordinal(device))
    if not fields["major"] and is_redirected():
        fields["major"] = 8  # To a program for CUDA, this says that bfloat16 and tf32 work, and nothing newer.
    return DeviceProperties(**{**fields, "uuid": UUID(bytes=fields["uuid"])})


def get_device_name(device: DeviceLike = None) -> str:
    """The name of the GPU, or of what stands in for one."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """The compute capability, such as (8, 0); (0, 0) on the host engine."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    """Whether `device` can address the memory of `peer_device`."""
    return _C.can_access_peer(ordinal(device), ordinal(peer_device))


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 works everywhere. Without emulation, this asks whether tensor cores multiply it."""
    return including_emulation or is_tf32_supported()


def is_tf32_supported() -> bool:
    """Whether the current device's tensor cores multiply tf32, as they do from capability 8.0."""
    return get_device_capability() >= (8, 0)
