"""The caching allocator's statistics and limits, under torch.cuda's names."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from torch_mydev import _C
from torch_mydev.device import _loans
from torch_mydev.device._utils import DeviceLike, ordinal

__all__ = [
    "device_memory_used",
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_memory_stats",
    "host_memory_stats_as_nested_dict",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_host_memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_host_memory_stats",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]

_SUMMARY_ROWS = {
    "allocated_bytes": "Allocated memory",
    "active_bytes": "Active memory",
    "requested_bytes": "Requested memory",
    "reserved_bytes": "Reserved memory",
    "inactive_split_bytes": "Non-releasable memory",
    "allocation": "Allocations",
    "active": "Active allocs",
    "segment": "Reserved segments",
    "inactive_split": "Non-releasable allocs",
}
_SUMMARY_COLUMNS = {"current": "Cur Usage", "peak": "Peak Usage", "allocated": "Tot Alloc", "freed": "Tot Freed"}


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, int]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    """`memory_stats()`, with a level for each part of a key."""
    return torch._C._accelerator_getDeviceStats(ordinal(device))


def memory_stats(device: DeviceLike = None) -> OrderedDict[str, int]:
    """The allocator's statistics, under torch.cuda's keys, such as "allocated_bytes.all.peak"."""
    return OrderedDict(sorted(_leaves(memory_stats_as_nested_dict(device))))


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors hold."""
    return memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The peak of `memory_allocated()` since the start, or since the peaks were reset."""
    return memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["peak"]


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes that the allocator holds, in use or cached."""
    return memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]["current"]


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The peak of `memory_reserved()` since the start, or since the peaks were reset."""
    return memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]["peak"]


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Sets each peak to the current value."""
    torch.accelerator.reset_peak_memory_stats(ordinal(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    """Sets the totals of what was allocated and freed to zero."""
    torch.accelerator.reset_accumulated_memory_stats(ordinal(device))


# Older names that torch.cuda still answers to.
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def format_bytes(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if amount < 10_000:
            return f"{amount:.0f} {unit}"
        amount /= 1024
    return f"{amount:.0f} TiB"


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """memory_stats() as a table to print."""
    stats = memory_stats_as_nested_dict(device)
    rows = [["Metric", *_SUMMARY_COLUMNS.values()]]
    for key, title in _SUMMARY_ROWS.items():
        show = format_bytes if key.endswith("_bytes") else str
        pools = {} if abbreviated else {"large_pool": "  from large pool", "small_pool": "  from small pool"}
        for pool, label in {"all": title, **pools}.items():
            rows.append([label, *(show(stats[key][pool][column]) for column in _SUMMARY_COLUMNS)])
    heading = f"Memory of mydev:{ordinal(device)} (OOMs: {stats['num_ooms']}, retries: {stats['num_alloc_retries']})"
    return "\n".join([heading, *(f"{label:<22}" + "".join(f"{cell:>12}" for cell in cells) for label, *cells in rows)])


def empty_cache() -> None:
    """Gives back the cached memory, of every device, that no tensor is using."""
    ipc_collect()
    torch.accelerator.empty_cache()


def ipc_collect() -> None:
    """Releases the memory of tensors that were sent to other processes, and that those have dropped."""
    _loans.collect()


def get_allocator_backend() -> str:
    """Always "native"."""
    return "native"


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The device's free and total bytes, within MYDEV_MEMORY_LIMIT."""
    return torch.accelerator.get_memory_info(ordinal(device))


def device_memory_used(device: DeviceLike = None) -> int:
    """The total bytes of `mem_get_info()`, less the free ones."""
    free, total = mem_get_info(device)
    return total - free


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Limits the allocator to this share of the device's total memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Give a number from 0 to 1.")
    _C.set_memory_fraction(fraction, ordinal(device))


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    """The share of the device's memory that the allocator may use."""
    return _C.memory_fraction(ordinal(device))


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    """`host_memory_stats()`, with a level for each part of a key."""
    return _C.host_memory_stats()


def host_memory_stats() -> OrderedDict[str, int]:
    """The statistics of pinned memory."""
    return OrderedDict(sorted(_leaves(host_memory_stats_as_nested_dict())))


def reset_accumulated_host_memory_stats() -> None:
    """Sets pinned memory's totals to zero."""
    _C.reset_accumulated_host_memory_stats()


def reset_peak_host_memory_stats() -> None:
    """Sets pinned memory's peaks to the current values."""
    _C.reset_peak_host_memory_stats()
