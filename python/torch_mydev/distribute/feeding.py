"""Splits a dataset's batches over devices."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_mydev.distribute.values import PerReplica


class Batch(NamedTuple):
    """A dataset's batch with a PerReplica in the place of each tensor, and each replica's share of its examples."""

    data: Any
    weights: tuple[float, ...]


def _split(batch: Any, devices: Sequence[torch.device]) -> Batch:
    lengths = {len(leaf) for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor) and leaf.dim() > 0}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"feed(): a batch has tensors of lengths {sorted(lengths)}. They must share one, above zero.")
    (length,) = lengths
    counts = [length // len(devices) + (i < length % len(devices)) for i in range(len(devices))]

    def split_tensor(tensor: torch.Tensor) -> PerReplica:
        parts = tensor.split(counts) if tensor.dim() > 0 else [tensor] * len(devices)
        return PerReplica(
            part.to(device, non_blocking=device.type != "cpu") for part, device in zip(parts, devices, strict=True)
        )

    return Batch(tree_map_only(torch.Tensor, split_tensor, batch), tuple(count / length for count in counts))


def feed(batches: Iterable[Any], devices: Sequence[torch.device]) -> Iterator[Batch]:
    """Each batch's upload is queued before the batch before it is handed out."""
    ready = None
    for batch in batches:
        previous, ready = ready, _split(batch, devices)
        if previous is not None:
            yield previous
    if ready is not None:
        yield ready
