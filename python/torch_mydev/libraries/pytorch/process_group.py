"""Registers the torch.distributed backend "mydev", and has scripts written for "nccl" or "gloo" reach it."""

import warnings
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from torch_mydev import _C
from torch_mydev.device import current_device
from torch_mydev.device._utils import is_redirected
from torch_mydev.patches import Function, extend, patch

_NAME = "mydev"
_C10D = "torch.distributed.distributed_c10d"
# Groups on the CPU go through _complete_group() too.
_GROUP_METHODS = (
    "_get_backend",
    "_get_backend_name",
    "_register_backend",
    "_set_default_backend",
    "_set_group_desc",
    "_set_group_name",
)


def register() -> None:
    if not dist.is_available() or not dist.is_gloo_available():
        return
    dist.Backend.register_backend(_NAME, _create_backend, devices=["cpu", _NAME])
    feature = "'nccl', 'gloo' and the default backend on mydev"
    needs = ["BackendConfig.get_device_backend_map", *(f"ProcessGroup.{method}" for method in _GROUP_METHODS)]
    patch(f"{_C10D}:_new_process_group_helper", feature=feature, needs=needs)(_make_group)
    extend(f"{_C10D}:Backend.backend_capability", feature=feature)(_offer_gloo)
    patch(f"{_C10D}:_get_default_timeout", feature="asking for 'nccl' without a warning")(_default_timeout)
    extend("torch.distributed._shard.sharded_tensor:_SHARDED_OPS", feature="ShardedTensor on ranks without a shard")(
        _register_sharded_device
    )


def _offer_gloo(c10d: ModuleType) -> None:
    c10d.Backend.backend_capability[c10d.Backend.GLOO].append(_NAME)


def _create_backend(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo(dist.PrefixStore("gloo/", store), rank, size, timeout)
    problem = _C.why_no_nccl()
    # Either every rank uses NCCL, or none does.
    has_nccl = torch.tensor([problem is None], dtype=torch.int32, device="cpu")
    gloo.allreduce([has_nccl]).wait()
    use_nccl = has_nccl.item() == size
    if not use_nccl and not _C.engine_info()["host_memory"]:
        warnings.warn(
            "Collectives on mydev will go through pinned memory and Gloo, which is slower than NCCL. "
            f"{problem or 'Another rank has no NCCL.'} Passing backend='gloo' silences this.",
            stacklevel=2,
        )
    return _C.new_process_group(gloo, store, timeout, use_nccl)


def _translate(backend: str) -> dist.Backend:
    """PyTorch's own choice for no backend would leave out CPU tensors, and its NCCL backend takes only CUDA's."""
    if backend == dist.Backend.NCCL and is_redirected():
        return dist.Backend(f"{_NAME}:{_NAME}")  # As on a GPU, CPU tensors are refused.
    if backend in (dist.Backend.UNDEFINED, dist.Backend.NCCL):
        return dist.Backend(_NAME)
    has_cuda = dist.is_nccl_available() and not is_redirected()
    ours = {f"{_NAME}:nccl"} if has_cuda else {f"{_NAME}:nccl", "cuda:nccl"}
    return dist.Backend(",".join(f"{_NAME}:{_NAME}" if pair in ours else pair for pair in backend.split(",")))


def _complete_group(group: Any, store: Any, backend: dist.Backend, timeout: timedelta) -> None:
    chosen = dist.BackendConfig(backend).get_device_backend_map()
    types = dist.ProcessGroup.BackendType
    if chosen.get(_NAME) == dist.Backend.GLOO:
        # Gloo itself refuses our tensors.
        device, name, description = torch.device(_NAME), group.group_name, group.group_desc
        adapter = _C.new_process_group(group._get_backend(device), store, timeout, False)
        group._register_backend(device, types.CUSTOM, adapter)
        # A group keeps these in its backends.
        group._set_group_name(name)
        group._set_group_desc(description)
    # Once any backend has been registered, PyTorch leaves a list of backends without a default.
    if group._get_backend_name() == "undefined":
        group._set_default_backend(types.GLOO if dist.Backend.GLOO in chosen.values() else types.CUSTOM)


def _make_group(
    original: Function,
    group_size: int,
    group_rank: int,
    global_ranks_in_group: Any,
    backend: str,
    *args: Any,
    timeout: timedelta,
    **kwargs: Any,
) -> Any:
    """The function behind init_process_group() and new_group(): PyTorch has no hook for a built-in name."""
    backend = _translate(backend)
    # A bound device makes DeviceMesh call split_group(), which we lack. We connect at first use anyway.
    if getattr(kwargs.get("device_id"), "type", None) == _NAME:
        kwargs["device_id"] = None
    group, store = original(group_size, group_rank, global_ranks_in_group, backend, *args, timeout=timeout, **kwargs)
    if type(group) is dist.ProcessGroup:
        _complete_group(group, store, backend, timeout)
    return group, store


def _default_timeout(original: Function, backend: str) -> timedelta:
    """For "nccl" it would warn that PyTorch has none."""
    return original(_translate(backend))


def _register_sharded_device(module: ModuleType) -> None:
    """On a rank that has no shard of it, a ShardedTensor would ask torch.cuda for its device."""
    getter = torch.Tensor.device.__get__
    original = module._SHARDED_OPS[getter]

    @module.custom_sharded_op_impl(getter)
    def _(types: Any, args: Any, kwargs: Any, group: Any) -> torch.device:
        is_ours = torch.device(_NAME) in getattr(group, "_device_types", ())
        if is_ours and not args[0].local_shards():
            place = args[0].metadata().shards_metadata[0].placement.device()
            if place.type != "cuda":
                return torch.device(_NAME, current_device()) if place.type == _NAME else place
        return original(types, args, kwargs, group)
