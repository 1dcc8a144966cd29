"""Checks that are slow, or that need a launch of their own."""

import contextlib
import os
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch_mydev
from torch import nn
from torch_mydev import distribute

from ranks.collectives import part, parts, same, transport
from ranks.training import assert_matches_one_process, fully_sharded, network, share, train

TIMEOUT = timedelta(seconds=3)


def checkpoint_of_two_ranks_loads(rank, size):
    from torch.distributed import checkpoint

    folder, model = Path(os.environ["RANKS_CHECKPOINT"]), fully_sharded(network(seed=1))
    assert len(list(folder.glob("*.distcp"))) == 2 != size
    checkpoint.load(model.state_dict(), checkpoint_id=folder)
    assert_matches_one_process(model)


def compiled_collectives(rank, size):
    from torch.distributed import _functional_collectives as functional

    @torch.compile(fullgraph=True)
    def program(x):
        total = functional.all_reduce(x * 2, "sum", dist.group.WORLD)
        gathered = functional.all_gather_tensor(total + x, 0, dist.group.WORLD)
        return functional.reduce_scatter_tensor(gathered + 1, "sum", 0, dist.group.WORLD) / size

    same(program(part(rank)), 2 * parts(size).sum(0) + parts(size)[rank] + 1)


def ddp_with_sparse_gradients_unused_parameters_and_shared_statistics(rank, size):
    class Model(nn.Module):
        def __init__(self, norm):
            super().__init__()
            torch.manual_seed(0)
            self.layers = nn.Sequential(nn.Embedding(5, 4, sparse=True), norm(4), nn.Linear(4, 1))
            self.unused = nn.Linear(1, 1)

        def forward(self, tokens):
            return self.layers(tokens).square().mean()

    tokens, alone = torch.arange(6) % 5, Model(nn.BatchNorm1d)
    alone(tokens).backward()
    model = nn.parallel.DistributedDataParallel(Model(nn.SyncBatchNorm).to("mydev"), find_unused_parameters=True)
    model(tokens.chunk(size)[rank].to("mydev")).backward()
    layers = model.module.layers
    assert layers[0].weight.grad.is_sparse and model.module.unused.weight.grad is None
    same(layers[1].running_var, alone.layers[1].running_var)
    for actual, expected in zip(layers.parameters(), alone.layers.parameters(), strict=True):
        same(actual.grad.to_dense(), expected.grad.to_dense())


def fsdp2_on_a_mesh_of_two_dimensions(rank, size):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("mydev", (size, 1), mesh_dim_names=("replicate", "shard"))
    assert_matches_one_process(train(fully_shard(network(), mesh=mesh), share(rank, size)))


def graphs_replay_nccl_and_refuse_gloo(rank, size):
    dist.all_reduce(value := part(rank))
    graph = torch.mydev.Graph()
    if transport() == "mydev-gloo":
        with pytest.raises(RuntimeError, match="through Gloo"), torch.mydev.graph(graph):
            dist.all_reduce(value)
        return
    with torch.mydev.graph(graph):
        dist.all_reduce(value)
    graph.replay()
    graph.replay()
    same(value, parts(size).sum(0) * size * size)


def a_group_is_destroyed_before_the_graph_that_used_it(rank, size):
    group = dist.new_group()
    dist.all_reduce(value := part(rank), group=group)
    if transport(group) == "mydev-nccl":
        with torch.mydev.graph(graph := torch.mydev.Graph()):
            dist.all_reduce(value, group=group)
        graph.replay()
        value /= size
    dist.destroy_process_group(group)
    same(value, parts(size).sum(0))


def one_rank_without_nccl_makes_all_stage(rank, size):
    if rank == 1:
        os.environ["MYDEV_NCCL_PATH"] = os.environ["RANKS_FOLDER"]
    with pytest.warns(UserWarning, match="pip install nvidia-nccl" if rank == 1 else "Another rank has no NCCL"):
        group = dist.new_group(backend="nccl")
    dist.all_reduce(value := part(rank), group=group)
    assert transport(group) == "mydev-gloo"
    same(value, parts(size).sum(0))


def nccl_misuse_is_reported(rank, size):
    with pytest.raises(dist.DistBackendError, match=r"Duplicate GPU.*set_device"):
        dist.all_reduce(part(rank, device="mydev:0"), group=dist.new_group())
    with pytest.raises(RuntimeError, match=r"called ncclAllReduce\(count \d.*but rank"):
        dist.all_reduce(value := part(rank, rank + 1), group=dist.new_group())
        value.cpu()
    forget_failure()


def forget_failure():
    """A failure that the call itself raised is still due at the next synchronisation."""
    with contextlib.suppress(RuntimeError):
        torch.mydev.synchronize()


def assert_raises_in_time(group):
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        dist.all_reduce(value := part(0), group=group)
        value.cpu()
    assert time.monotonic() - start < TIMEOUT.total_seconds() + 2
    forget_failure()


def a_rank_that_stalls_or_dies_makes_the_others_raise(rank, size):
    stalled, deserted, unused = (dist.new_group(timeout=TIMEOUT) for _ in range(3))
    for group in (stalled, deserted):
        dist.all_reduce(part(rank), group=group)
        dist.barrier(group)
    if rank != 1:
        assert_raises_in_time(stalled)
    dist.barrier()
    if rank == 1:
        Path(os.environ["RANKS_FOLDER"], "special.a_rank_that_stalls_or_dies_makes_the_others_raise.1.passed").touch()
        # With status 0, or torchrun would end the others before they could notice.
        os._exit(0)
    assert_raises_in_time(deserted)
    assert_raises_in_time(unused)


def each_host_is_a_task(rank, size):
    assert distribute.resolve("mydev").task == rank
    assert distribute.resolve(f"/task:{rank}/mydev:3").device == torch.device("mydev:3")
    with pytest.raises(ValueError, match=f"task:{1 - rank}.*another task"):
        distribute.broadcast(1, f"/task:{1 - rank}/mydev:0")


def ranks_of_one_host_share_a_task(rank, size):
    assert str(distribute.resolve()) == f"/job:localhost/replica:0/task:0/device:MYDEV:{rank}"


def trainer_weights(folder, batch_size, **options):
    import transformers
    from small_models import VOCABULARY, tokens

    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 8, "vocab_size": VOCABULARY}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=1, eos_token_id=2)
    model = transformers.GPT2LMHeadModel(config)
    rows = [{"input_ids": row, "labels": row} for seed in range(4) for row in tokens(8, seed)]
    options |= {"max_steps": 3, "optim": "sgd", "learning_rate": 0.3, "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(folder, per_device_train_batch_size=batch_size, **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    return trainer.model_wrapped, model.state_dict()


def trainer_matches_one_process(rank, size):
    """The Trainer starts a process group of its own."""
    torch_mydev.patch_libraries()
    folder = Path(os.environ["RANKS_FOLDER"])
    wrapped, weights = trainer_weights(folder, 4 // size)
    assert isinstance(wrapped, torch.nn.parallel.DistributedDataParallel) and dist.get_backend() == "mydev"
    for name, expected in torch.load(folder / "one_process.pt").items():
        same(weights[name], expected)
