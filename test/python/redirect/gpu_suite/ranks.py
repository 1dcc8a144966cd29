"""A script for torchrun, as it would be written for GPUs."""

import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
assert dist.is_backend_available("nccl") and torch.cuda.nccl.version() >= (2, 10)
assert dist.is_nccl_available() and torch.cuda.device_count() == 2
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
assert dist.get_backend() == dist.get_default_backend_for_device("cuda") == "nccl"
assert dist.get_backend_config() == "cuda:nccl"
with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
    dist.all_reduce(torch.ones(1))
dist.all_gather_object(ranks := [None, None], rank, group=dist.new_group([0, 1]))
dist.barrier()
assert ranks == [0, 1]
x = torch.full((1, 2), rank + 1.0, device="cuda")

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda(), device_ids=[rank])
model.register_comm_hook(None, bf16_compress_hook)
model(x).sum().backward()
assert model.module.weight.grad.tolist() == [[1.5, 1.5]] * 2

mesh = init_device_mesh("cuda", (2,))
model = fully_shard(torch.nn.Linear(2, 2), mesh=mesh)
model(x).sum().backward()
assert mesh.device_type == "cuda" and model.weight.is_cuda
assert model.weight.grad.full_tensor().tolist() == [[1.5, 1.5]] * 2

print(f"done on {x.device}")
dist.destroy_process_group()
