"""One tensor whose parts lie on several devices."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from torch_mydev.distribute.collectives import broadcast, devices_of
from torch_mydev.distribute.names import Name, resolve


@dataclass(frozen=True, eq=False)
class Aggregated:
    """Made by `aggregate` or `shard`. With `dim` None, each shard is the whole tensor."""

    shards: tuple[torch.Tensor, ...]
    dim: int | None

    @property
    def placement(self) -> str:
        """Either "sharded" or "replicated"."""
        return "replicated" if self.dim is None else "sharded"

    @property
    def shape(self) -> torch.Size:
        """The whole tensor's shape."""
        sizes = list(self.shards[0].shape)
        if self.dim is not None:
            sizes[self.dim] = sum(part.shape[self.dim] for part in self.shards)
        return torch.Size(sizes)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of every shard."""
        return self.shards[0].dtype

    @property
    def devices(self) -> tuple[torch.device, ...]:
        """Each shard's device."""
        return tuple(part.device for part in self.shards)

    def full(self, device: Name = "") -> torch.Tensor:
        """The whole tensor, in new memory on one device: by default the current one."""
        target = resolve(device).device
        if self.dim is None:
            return next((part for part in self.shards if part.device == target), self.shards[0]).to(target, copy=True)
        return torch.cat([part.to(target) for part in self.shards], self.dim)

    def to_dtensor(self, mesh: Any) -> torch.Tensor:
        """A DTensor of the same placement over a 1-D DeviceMesh. Every rank calls this with the same values."""
        from torch.distributed.tensor import Replicate, Shard, distribute_tensor

        placement = Replicate() if self.dim is None else Shard(self.dim)
        return distribute_tensor(self.full(mesh.device_type), mesh, [placement], src_data_rank=None)


def _owned(position: int, part: Any) -> torch.Tensor:
    """Tensors are kept as they are. Other memory is its lender's, who may change or free it, and so is copied."""
    if isinstance(part, torch.Tensor):
        return part
    if hasattr(part, "__dlpack__") and not hasattr(part, "__array_interface__"):
        return torch.from_dlpack(part).clone()
    import numpy

    try:
        return torch.from_numpy(
            numpy.array(part if hasattr(part, "__array_interface__") else memoryview(part), order="C")
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"aggregate(): shard {position}, a {type(part).__name__}, cannot become a tensor ({error}). "
            "Pass a tensor, a NumPy array, or an object with DLPack or a buffer."
        ) from None


def _wrap_dim(caller: str, dim: int | None, rank: int) -> int | None:
    if dim is not None and not -rank <= dim < rank:
        raise ValueError(f"{caller}(): 'dim' is {dim}, but there are {rank} dimensions. Pass one of them, or None.")
    return None if dim is None else dim % rank


def aggregate(shards: Iterable[Any], dim: int | None = 0) -> Aggregated:
    """Joins shards along `dim` without moving them; with `dim=None` they are replicas of one tensor."""
    parts = tuple(_owned(position, part) for position, part in enumerate(shards))
    if not parts:
        raise ValueError("aggregate(): there are no shards. Pass at least one.")
    first, devices = parts[0], [part.device for part in parts]
    dim = _wrap_dim("aggregate", dim, first.dim())

    def other_sizes(part: torch.Tensor) -> list[int | None]:
        return [None if i == dim else size for i, size in enumerate(part.shape)]

    for position, part in enumerate(parts):
        problem = None
        if part.dtype != first.dtype:
            problem = f"has dtype {part.dtype}, but shard 0 has {first.dtype}. Convert it"
        elif other_sizes(part) != other_sizes(first):
            problem = (
                f"has shape {list(part.shape)}, but shard 0 has {list(first.shape)}. Only dimension {dim} may differ"
            )
        elif part.device.type != first.device.type:
            problem = f"is on {part.device}, but shard 0 is on {first.device}. Keep all on the host, or all on devices"
        elif not part.is_cpu and devices.index(part.device) != position:
            problem = f"is on {part.device}, like shard {devices.index(part.device)}. Give each its own device"
        if problem:
            raise ValueError(f"aggregate(): shard {position} {problem}.")
    return Aggregated(parts, dim)


def shard(tensor: torch.Tensor, devices: Any, dim: int | None = 0) -> Aggregated:
    """Splits a tensor along `dim` as evenly as it goes, a copy of one part for each device; `dim=None` replicates."""
    dim = _wrap_dim("shard", dim, tensor.dim())
    if dim is None:
        return aggregate(broadcast(tensor, devices), None)
    targets = devices_of(devices)
    parts = tensor.tensor_split(len(targets), dim)
    return aggregate((part.to(target, copy=True) for part, target in zip(parts, targets, strict=True)), dim)


def from_dtensor(dtensor: Any, devices: Any) -> Aggregated:
    """Gathers a DTensor of a 1-D mesh onto devices of this process, sharded as it was. Every rank must call this."""
    if len(dtensor.placements) != 1:
        raise ValueError(f"from_dtensor(): the mesh has {len(dtensor.placements)} dimensions. Use a 1-D mesh.")
    (placement,) = dtensor.placements
    return shard(dtensor.full_tensor(), devices, placement.dim if placement.is_shard() else None)
