"""Each way of training over ranks must end with the weights of one process on the CPU."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch_mydev import distribute

from ranks.collectives import same

BATCHES = torch.randn(3, 6, 5, generator=torch.Generator().manual_seed(0))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 5))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
    return model


def share(rank, size):
    return BATCHES.chunk(size, 1)[rank].to("mydev")


def assert_matches_one_process(model):
    for actual, expected in zip(model.parameters(), train(network(), BATCHES).parameters(), strict=True):
        same(actual.full_tensor() if hasattr(actual, "full_tensor") else actual, expected)


def mesh():
    return dist.device_mesh.DeviceMesh("mydev", range(dist.get_world_size()))


def fully_sharded(model):
    from torch.distributed.fsdp import fully_shard

    for module in (model[0], model[2], model):
        fully_shard(module)
    return model


def check_ddp(rank, size):
    # The ranks start from different weights, and must all take the first one's.
    model = nn.parallel.DistributedDataParallel(network(rank).to("mydev"), device_ids=[torch.mydev.current_device()])
    assert_matches_one_process(train(model, share(rank, size)))


def check_fsdp2(rank, size):
    model = train(fully_sharded(network()), share(rank, size))
    assert model[0].weight.to_local().shape == (12 // size, 5)
    assert_matches_one_process(model)


def check_a_sharded_tensor_has_a_device_on_ranks_without_a_shard(rank, size):
    from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards

    shards = [Shard.from_tensor_and_offsets(torch.ones(1, 4, device="mydev"), [0, 0], 0)] if rank == 0 else []
    one_row = init_from_local_shards(shards, 1, 4)
    assert one_row.device == torch.device("mydev", torch.mydev.current_device())


def check_tensor_parallel(rank, size):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model = parallelize_module(network(), mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert model[2].weight.to_local().shape == (5, 12 // size)
    assert_matches_one_process(train(model, BATCHES.to("mydev")))


def check_dtensors_convert_to_and_from_aggregated_tensors(rank, size):
    from torch.distributed.tensor import Replicate, Shard

    whole, devices = torch.arange(35.0).view(7, 5), ["mydev:4", "mydev:11"]
    for dim in (0, 1, None):
        dtensor = distribute.shard(whole, devices, dim).to_dtensor(mesh())
        assert dtensor.placements == (Replicate() if dim is None else Shard(dim),)
        same(dtensor.to_local(), whole if dim is None else whole.chunk(size, dim)[rank])
        same(dtensor.redistribute(placements=[Shard(1)]).to_local(), whole.chunk(size, 1)[rank])
        back = distribute.from_dtensor(dtensor + dtensor, devices)
        assert back.dim == dim and [str(device) for device in back.devices] == devices
        assert torch.equal(back.full("cpu"), 2 * whole)


def check_random_dtensors_differ_between_shards_and_agree_between_replicas(rank, size):
    from torch.distributed import tensor

    torch.manual_seed(0)
    for placement, distinct in ((tensor.Shard(0), size), (tensor.Replicate(), 1)):
        drawn = tensor.rand(8 * size, device_mesh=mesh(), placements=[placement]).to_local()
        dist.all_gather_object(draws := [None] * size, tuple(drawn.tolist()))
        assert len(set(draws)) == distinct


def check_a_checkpoint_is_saved(rank, size):
    from torch.distributed import checkpoint

    model = train(fully_sharded(network()), share(rank, size))
    folder = Path(os.environ["RANKS_FOLDER"], "checkpoint")
    checkpoint.save(model.state_dict(), checkpoint_id=folder)
    assert len(list(folder.glob("*.distcp"))) == size
