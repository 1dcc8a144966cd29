import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp


def part(rank, count=6, dtype=torch.float32, device="mydev"):
    return (torch.arange(count) % 3 + rank + 1).to(dtype).to(device)


def parts(size, **options):
    return torch.stack([part(rank, device="cpu", **options) for rank in range(size)])


def blank(*shape):
    return torch.full(shape, -1.0).to("mydev")


def same(actual, expected):
    assert actual.device == torch.device("mydev", torch.mydev.current_device())
    torch.testing.assert_close(actual.cpu(), expected.cpu())


def transport(group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("mydev")).name()


def check_the_transport_follows_the_engine(rank, size):
    staged = os.environ.get("RANKS_BACKEND") == "gloo"
    assert transport() == ("mydev-gloo" if staged or torch.mydev.engine() == "host" else "mydev-nccl")


def check_every_reduction_and_dtype(rank, size):
    folds = {
        ReduceOp.SUM: torch.sum,
        ReduceOp.PRODUCT: torch.prod,
        ReduceOp.MIN: torch.amin,
        ReduceOp.MAX: torch.amax,
        ReduceOp.AVG: torch.mean,
    }
    integers = [torch.int8, torch.uint8, torch.int32, torch.int64]
    for op, fold in folds.items():
        for dtype in [*integers, torch.half, torch.bfloat16, torch.float32, torch.float64]:
            dist.all_reduce(value := part(rank, dtype=dtype), op)
            same(value, fold(parts(size), 0).to(dtype))
    for op, fold in ((ReduceOp.SUM, torch.any), (ReduceOp.PRODUCT, torch.all)):
        dist.all_reduce(flags := torch.tensor([True, rank == 0, False], device="mydev"), op)
        assert flags.cpu().view(torch.uint8).tolist() == [1, fold is torch.any or size == 1, 0]
    dist.all_reduce(value := part(rank, dtype=torch.complex64))
    same(value, parts(size, dtype=torch.complex64).sum(0))
    dist.all_reduce(value := part(rank), dist._make_nccl_premul_sum(0.25))
    same(value, parts(size).sum(0) / 4)


def check_rooted_collectives_write_only_where_they_should(rank, size):
    root = size - 1
    dist.broadcast(value := part(rank, dtype=torch.int16), root)
    same(value, part(root, dtype=torch.int16))
    dist.reduce(value := part(rank), root)
    same(value, parts(size).sum(0) if rank == root else part(rank))
    gathered = [blank(6) for _ in range(size)] if rank == root else None
    dist.gather(part(rank), gathered, root)
    for source, value in enumerate(gathered or []):
        same(value, part(source))
    dist.scatter(value := blank(6), [part(10 + target) for target in range(size)] if rank == root else None, root)
    same(value, part(10 + rank))


def check_all_gather_and_reduce_scatter(rank, size):
    dist.all_gather_into_tensor(whole := blank(size, 6), part(rank))
    same(whole, parts(size))
    dist.reduce_scatter_tensor(value := blank(6), given := (parts(size) + rank).to("mydev"), ReduceOp.MAX)
    same(value, part(rank + size - 1))
    same(given, parts(size) + rank)
    for counts in ([6] * size, range(size)):
        dist.all_gather(gathered := [blank(count) for count in counts], part(rank, counts[rank]))
        for source, value in enumerate(gathered):
            same(value, part(source, counts[source]))
        dist.reduce_scatter(value := blank(counts[rank]), [part(rank, count) for count in counts], ReduceOp.AVG)
        same(value, parts(size, count=counts[rank]).mean(0))


def check_inputs_may_lie_inside_outputs(rank, size):
    for shift in (0, 1):
        whole, row = parts(size).to("mydev"), (rank + shift) % size
        dist.all_gather_into_tensor(whole, whole[row])
        same(whole, parts(size).roll(-shift, 0))
        whole = parts(size).to("mydev")
        dist.reduce_scatter_tensor(whole[row], whole)
        same(whole[row], parts(size)[rank] * size)


def check_all_to_all(rank, size):
    table = torch.arange(size * size * 2.0).view(size, size, 2)
    dist.all_to_all_single(value := blank(size, 2), table[rank].to("mydev"))
    same(value, table[:, rank])
    # Rank r is sent r numbers by each rank.
    sent = [part(rank, target) for target in range(size)]
    dist.all_to_all(received := [blank(rank) for _ in range(size)], sent)
    dist.all_to_all_single(value := blank(rank * size), torch.cat(sent), [rank] * size, list(range(size)))
    same(torch.stack(received), parts(size, count=rank))
    same(value, parts(size, count=rank).flatten())


def check_any_layout_and_any_autograd_mode(rank, size):
    base = part(rank, 12)
    dist.all_reduce(base.view(2, 6).t()[::2])
    same(base[::2], parts(size, count=12).sum(0)[::2])
    same(base[1::2], part(rank, 12)[1::2])
    dist.all_reduce(blank(0))
    dist.all_reduce(value := torch.tensor(1.0, device="mydev"))
    same(value, torch.tensor(float(size)))
    dist.broadcast(weight := torch.nn.Parameter(part(rank).view(2, 3).t()), 0)
    same(weight.detach(), part(0).view(2, 3).t())
    with torch.inference_mode():
        dist.all_gather(gathered := [blank(6) for _ in range(size)], part(rank))
        dist.all_reduce(value := part(rank), ReduceOp.AVG)
    same(torch.stack(gathered), parts(size))
    same(value, parts(size).mean(0))


def check_cpu_tensors_sparse_tensors_and_objects(rank, size):
    dist.all_reduce(value := part(rank, device="cpu"))
    assert torch.equal(value, parts(size).sum(0))
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": source} for source in range(size)]
    sparse = torch.sparse_coo_tensor([[rank, 0]], [1.0, 2.0], (size,), device="mydev", check_invariants=True)
    dist.all_reduce(sparse)
    assert sparse.is_sparse and sparse.cpu().to_dense().tolist() == [1 + 2 * size] + [1] * (size - 1)


def check_send_and_receive(rank, size):
    if rank == 0:
        dist.send(part(7), size - 1)
    elif rank == size - 1:
        dist.recv((value := blank(12))[::2], 0)
        same(value[::2], part(7))
    ring = [
        dist.P2POp(dist.isend, part(rank, 1 << 18), (rank + 1) % size),
        dist.P2POp(dist.irecv, value := blank(1 << 18), (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(value, part((rank - 1) % size, 1 << 18))
    if transport() == "mydev-nccl":
        with pytest.raises(ValueError, match="Pass 'src'"):
            dist.recv(value)
    elif rank == 0:
        value = blank(6)
        assert dist.recv(value, tag=5) == 1
        same(value, part(1))
    elif rank == 1:
        dist.send(part(1), 0, tag=5)


def check_subgroups(rank, size):
    ends, alone = dist.new_group([0, size - 1]), dist.new_group([1])
    value = part(rank)
    if rank in (0, size - 1):
        dist.all_reduce(value, group=ends)
        same(value, part(0) + part(size - 1))
        dist.broadcast(value := part(rank), size - 1, ends)
        same(value, part(size - 1))
        dist.destroy_process_group(ends)
    if rank == 1:
        dist.all_reduce(value := part(1), group=alone)
        same(value, part(1))
    dist.barrier()


def check_async_work_is_ordered_with_streams(rank, size):
    """The strict simulator puts off a stream's work until something waits for it, so a missing wait reads old data."""
    producer, consumer = torch.mydev.Stream(), torch.mydev.Stream()
    value, late = part(rank), part(rank)
    torch.mydev.synchronize()
    with torch.mydev.stream(producer):
        work = dist.all_reduce(value.add_(1), async_op=True)
        chained = dist.all_reduce(late.add_(1), async_op=True).get_future().then(lambda done: done.value()[0] + 1)
        # The input is freed at once, and its memory asked for again.
        gathering = dist.all_gather_into_tensor(whole := blank(size, 6), part(rank), async_op=True)
        blank(6)
    with torch.mydev.stream(consumer):
        work.wait()
        same(value + 1, parts(size).sum(0) + size + 1)
        same(chained.wait(), parts(size).sum(0) + size + 1)
        gathering.wait(timedelta(seconds=60))
        assert gathering.is_completed()
        same(whole, parts(size))


def check_coalesced_and_functional_collectives(rank, size):
    from torch.distributed import _functional_collectives as functional

    world = dist.group.WORLD
    with dist._coalescing_manager(device=torch.device("mydev")):
        for value in (values := [part(rank), part(rank, 2)]):
            dist.all_reduce(value)
    same(torch.cat(values), torch.cat([parts(size), parts(size, count=2)], 1).sum(0))
    same(functional.all_reduce(part(rank), "avg", world).wait(), parts(size).mean(0))
    same(functional.broadcast(part(rank), size - 1, world).wait(), part(size - 1))
    same(functional.all_gather_tensor(part(rank), 0, world).wait(), parts(size).flatten())
    same(functional.reduce_scatter_tensor(part(rank), "sum", 0, world).wait(), parts(size).sum(0).chunk(size)[rank])
    same(functional.all_to_all_single(part(rank), None, None, world).wait(), parts(size).chunk(size, 1)[rank].flatten())


def check_an_all_reduce_takes_no_memory(rank, size):
    value = part(rank, 1 << 18)
    # A count, not a peak: Gloo's threads may drop the last collective's tensors at any moment.
    before = torch.mydev.memory_stats()["allocation.all.allocated"]
    dist.all_reduce(value)
    assert torch.mydev.memory_stats()["allocation.all.allocated"] == before


def check_bad_arguments_are_refused_before_anything_is_sent(rank, size):
    value, other = part(rank), f"mydev:{torch.mydev.current_device() + 5}"
    for error, text, call in [
        (ValueError, "all_gather_into_tensor.*has 5 elements", lambda: dist.all_gather_into_tensor(blank(5), value)),
        (TypeError, "dtype double", lambda: dist.reduce_scatter_tensor(value, parts(size).double().to("mydev"))),
        (ValueError, "list has 1 tensors", lambda: dist.all_gather([value], value)),
        (ValueError, other, lambda: dist.all_gather_into_tensor(parts(size).to(other), value)),
        (ValueError, "do not split", lambda: dist.all_to_all_single(blank(7), blank(7))),
        (ValueError, "no rank 9", lambda: dist.broadcast(value, group_src=9)),
        (TypeError, "not defined for Short", lambda: dist.all_reduce(part(rank, dtype=torch.int16))),
        (TypeError, "not defined for Float", lambda: dist.all_reduce(value, ReduceOp.BOR)),
        (ValueError, "its own peer", lambda: dist.group.WORLD.send([value], rank, 0)),
    ]:
        with pytest.raises(error, match=text):
            call()
    bits = torch.tensor([1 << rank], device="mydev")
    if transport() == "mydev-nccl":
        with pytest.raises(ValueError, match="no bitwise"):
            dist.all_reduce(bits, ReduceOp.BOR)
    else:
        dist.all_reduce(bits, ReduceOp.BOR)
        assert bits.item() == (1 << size) - 1
    dist.all_reduce(value)
    same(value, parts(size).sum(0))


def check_the_names_that_cuda_scripts_ask_for(rank, size):
    best = "mydev-gloo" if torch.mydev.engine() == "host" else "mydev-nccl"
    listed = "cpu:gloo,mydev:nccl" if dist.is_nccl_available() else "cpu:gloo,cuda:nccl"
    for backend in ("nccl", listed, "cpu:gloo,mydev:mydev", "gloo"):
        group = dist.new_group(backend=backend)
        assert transport(group) == ("mydev-gloo" if backend == "gloo" else best)
        dist.all_reduce(value := part(rank), group=group)
        same(value, parts(size).sum(0))
        dist.barrier(group)
        dist.destroy_process_group(group)
