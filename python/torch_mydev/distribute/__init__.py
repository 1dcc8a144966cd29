"""Work spread over the devices of one process. For many processes, use torch.distributed."""

from torch_mydev.distribute.aggregated import Aggregated, aggregate, from_dtensor, shard
from torch_mydev.distribute.collectives import batch_reduce, broadcast, reduce
from torch_mydev.distribute.feeding import Batch
from torch_mydev.distribute.group import DeviceGroup, replica_id
from torch_mydev.distribute.names import DeviceName, resolve, scope
from torch_mydev.distribute.values import Mirrored, PerReplica

__all__ = [
    "Aggregated",
    "Batch",
    "DeviceGroup",
    "DeviceName",
    "Mirrored",
    "PerReplica",
    "aggregate",
    "batch_reduce",
    "broadcast",
    "from_dtensor",
    "reduce",
    "replica_id",
    "resolve",
    "scope",
    "shard",
]
