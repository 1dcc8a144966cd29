"""Broadcasts and reductions among the devices of one process."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from torch_mydev.distribute.names import resolve_distinct
from torch_mydev.distribute.values import Mirrored, PerReplica

# Below this, a copy's fixed cost outweighs that of packing.
_PACKED_BYTES = 1 << 20

Devices = tuple[torch.device, ...]


def devices_of(destinations: Any) -> Devices:
    """From a name, a list of names, a tensor, or anything with `devices`: a group, or a distributed value."""
    if hasattr(destinations, "devices"):
        return tuple(destinations.devices)
    listed = destinations if isinstance(destinations, list | tuple) else [destinations]
    names = [each.device if isinstance(each, torch.Tensor) else each for each in listed]
    return tuple(name.device for name in resolve_distinct(names))


def broadcast(value: Any, destinations: Any) -> Mirrored:
    """A copy of its own for each destination."""
    if isinstance(value, PerReplica):
        if not isinstance(value, Mirrored) and len(value) > 1:
            raise ValueError("broadcast(): 'value' differs between replicas. Reduce it, or pick one of its .values.")
        value = value[0]
    tensor = value if isinstance(value, torch.Tensor) else torch.as_tensor(value)
    return Mirrored(tensor.to(device, copy=True) for device in devices_of(destinations))


def _replicas(op: str, value: Any) -> list[torch.Tensor]:
    if op not in ("sum", "mean"):
        raise ValueError(f"reduce(): 'op' is {op!r}. Pass 'sum' or 'mean'.")
    parts = value.values if isinstance(value, PerReplica) else [value]
    tensors = [part if isinstance(part, torch.Tensor) else torch.as_tensor(part) for part in parts]
    for replica, tensor in enumerate(tensors):
        if (tensor.shape, tensor.dtype) != (tensors[0].shape, tensors[0].dtype):
            raise ValueError(
                f"reduce(): replica {replica} has shape {list(tensor.shape)} and dtype {tensor.dtype}, but replica 0 "
                f"has {list(tensors[0].shape)} and {tensors[0].dtype}. Make them agree."
            )
    return tensors


def _combine(op: str, tensors: Sequence[torch.Tensor], destinations: Devices) -> torch.Tensor:
    candidates = [*destinations, *(tensor.device for tensor in tensors)]
    device = next((each for each in candidates if each.type == "mydev"), destinations[0])
    first = tensors[0]
    inexact = first.is_floating_point() or first.is_complex()
    wide = torch.promote_types(first.dtype, torch.float32 if inexact else torch.int64)

    def finish(total: torch.Tensor) -> torch.Tensor:
        total = total / len(tensors) if op == "mean" else total
        return total.to(first.dtype) if inexact or (op == "sum" and first.dtype != torch.bool) else total

    if all(tensor.is_sparse for tensor in tensors):
        indices = torch.cat([tensor._indices().to(device) for tensor in tensors], 1)
        values = torch.cat([tensor._values().to(device, wide) for tensor in tensors])
        total = torch.sparse_coo_tensor(indices, values, first.shape, check_invariants=False).coalesce()
        values = finish(total._values())
        return torch.sparse_coo_tensor(total._indices(), values, first.shape, check_invariants=False, is_coalesced=True)
    total = first.to(device).to_dense().to(wide, copy=True)
    for tensor in tensors[1:]:
        total += tensor.to(device).to_dense()
    return finish(total)


def _spread(total: torch.Tensor, devices: Devices) -> Mirrored:
    # The total is new, so its own device needs no copy of it.
    return Mirrored(total.to(device, copy=device in devices[:i]) for i, device in enumerate(devices))


def reduce(op: str, value: Any, destinations: Any) -> Mirrored:
    """The "sum" or "mean" of the replicas, on each destination. Sparse tensors stay sparse."""
    devices = devices_of(destinations)
    return _spread(_combine(op, _replicas(op, value), devices), devices)


def batch_reduce(op: str, values: Iterable[Any], destinations: Any = None) -> list[Mirrored]:
    """Many reductions, with small tensors packed into one. Without `destinations`, each value is a pair of a value and
    its own destinations.
    """
    pairs = list(values) if destinations is None else [(value, destinations) for value in values]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("batch_reduce(): pass 'destinations', or make each value a (value, destinations) pair.")
    jobs = [(_replicas(op, value), devices_of(target)) for value, target in pairs]

    packs: dict[object, list[int]] = defaultdict(list)
    for position, (tensors, devices) in enumerate(jobs):
        is_small = not any(tensor.is_sparse for tensor in tensors) and tensors[0].nbytes < _PACKED_BYTES
        route = (tensors[0].dtype, tuple(tensor.device for tensor in tensors), devices)
        packs[route if is_small else position].append(position)

    results: dict[int, Mirrored] = {}
    for positions in packs.values():
        tensors, devices = jobs[positions[0]]
        if len(positions) == 1:
            results[positions[0]] = _spread(_combine(op, tensors, devices), devices)
            continue
        by_replica = zip(*(jobs[position][0] for position in positions), strict=True)
        packed = [torch.cat([tensor.reshape(-1) for tensor in replica]) for replica in by_replica]
        shapes = [jobs[position][0][0].shape for position in positions]
        totals = _spread(_combine(op, packed, devices), devices)
        pieces = [total.split_with_sizes([shape.numel() for shape in shapes]) for total in totals]
        for i, position in enumerate(positions):
            results[position] = Mirrored(own[i].view(shapes[i]) for own in pieces)
    return [results[position] for position in range(len(jobs))]
