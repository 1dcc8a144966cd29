"""Gathers, scatters, embeddings and the ops that rearrange elements."""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise
from torch_mydev import sim

EXACT = dict(rtol=0, atol=0)


def integers(limit, *shape, seed=0):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed))


def random_view(rng, sizes, dtype):
    """A permuted window of a larger tensor, so with any alignment."""
    order = rng.sample(range(len(sizes)), len(sizes)) if rng.random() < 0.5 else list(range(len(sizes)))
    view = noise(*(sizes[dim] + rng.choice((0, 0, 1, 4)) for dim in order), dtype=dtype, seed=rng.randrange(99))
    view = view.permute([order.index(dim) for dim in range(len(sizes))])
    return view[tuple(slice(have - want, None) for have, want in zip(view.shape, sizes, strict=True))]


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def test_moves_honour_any_layout_alignment_and_element_size():
    def moves(x, y, dim, index):
        brackets = (slice(None),) * dim + (index,)
        written = x.clone()
        written[brackets] = y[brackets]
        return torch.cat([x, y, x], dim), x.index_select(dim, index), x[brackets], written

    rng = random.Random(0)
    for _ in range(60):
        sizes = [rng.choice((1, 2, 3, 4, 8, 16)) for _ in range(rng.randint(1, 3))]
        dtype = rng.choice((torch.uint8, torch.float16, torch.float32, torch.int64, torch.complex128))
        dim = rng.randrange(len(sizes))
        x, y = (random_view(rng, sizes, dtype) for _ in range(2))
        assert_matches_cpu(moves, x, y, dim, integers(sizes[dim], 5), **EXACT)


def test_cat_promotes_skips_empty_inputs_and_keeps_channels_last():
    parts = [noise(2, n % 4, 3, seed=n) for n in range(70)] + [torch.empty(0), noise(2, 900, 3, dtype=torch.int32)]
    assert_matches_cpu(lambda *tensors: torch.cat(tensors, 1), *parts, **EXACT)
    image = noise(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_matches_cpu(lambda x: torch.cat([x, x], 1), image, check_stride=True)


@pytest.mark.simulator
def test_cat_of_many_strided_inputs_is_one_launch(device):
    parts = [noise(4, 6, seed=n).to(device).t() for n in range(20)]
    torch.mydev.synchronize()
    before = sim.counters()["launches"]
    torch.cat(parts)
    torch.mydev.synchronize()
    assert sim.counters()["launches"] - before == 1


def test_brackets_take_several_negative_and_cpu_indices(device):
    rows, columns = torch.tensor([[0], [-1], [2]]), torch.tensor([1, -5, 1, 4], dtype=torch.int32)
    x = noise(3, 4, 5).requires_grad_()
    assert_matches_cpu(lambda x, r, c: (x[r, :, c], x[:, r, c], x[rows]), x, rows, columns, check_stride=True)


def test_rearranging_ops_match_the_cpu():
    def rearrange(x):
        shuffled = F.pixel_shuffle(x, 2)
        return x.flip(0, 3), x.roll((1, -2), (1, 3)), shuffled, F.pixel_unshuffle(shuffled, 2), F.channel_shuffle(x, 4)

    for layout in (torch.contiguous_format, torch.channels_last):
        assert_matches_cpu(rearrange, noise(2, 8, 3, 5).contiguous(memory_format=layout), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int64, torch.float32, torch.float64, torch.complex64])
def test_repeated_indices_all_accumulate(device, dtype):
    index = (torch.arange(300) % 3 * 2).to(device)
    ones = torch.ones(300, dtype=dtype, device=device)
    expected = [101, 1, 101, 1, 101]
    assert ones[:5].clone().index_put_((index,), ones, accumulate=True).tolist() == expected
    assert ones[:5].clone().index_add_(0, index, ones).tolist() == expected
    assert ones[:5].clone().scatter_add_(0, index, ones).tolist() == expected
    assert ones[:5].clone().put_(index, ones, accumulate=True).tolist() == expected


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("dtype", "name"), [(torch.int8, "int8_t"), (torch.bfloat16, "BFloat16")])
def test_atomic_adds_to_small_elements_leave_their_neighbours_alone(device, dtype, name):
    source = f"""
        #include "csrc/cuda/kernels/atomic.cuh"
        using namespace mydev::device;
        extern "C" __global__ void count({name}* totals) {{ atomic_add(totals + 1 + threadIdx.x % 2, -1); }}
    """
    totals = torch.full((4,), 5, dtype=dtype, device=device)
    torch.mydev.compile_kernel(source, "count")(grid=(2,), block=(64,), args=[totals])
    assert totals.tolist() == [5, -59, -59, 5]


@pytest.mark.cuda_engine
def test_narrow_floats_accumulate_in_float32(device):
    index = torch.zeros(1024, dtype=torch.int64).to(device)
    ones = torch.ones(1024, dtype=torch.bfloat16, device=device)
    assert torch.zeros_like(ones[:2]).index_add_(0, index, ones).tolist() == [1024, 0]


@pytest.mark.parametrize("reduction", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce_matches_the_cpu_and_spreads_nan(reduction):
    source = noise(5, 4, seed=1)
    source[2, 1] = float("nan")

    def reduce(x, index, source):
        return [x.scatter_reduce(0, index, source, reduction, include_self=flag) for flag in (True, False)]

    assert_matches_cpu(reduce, noise(3, 6).t(), integers(3, 4, 3), source)


@pytest.mark.cuda_engine
def test_deterministic_scatters_combine_in_the_order_of_their_values(device):
    index, rows = integers(3, 200), noise(200, 4) * 10.0 ** integers(8, 200, 1)
    sums, last = torch.zeros(3, 4), torch.zeros(3, 4)
    for i, row in zip(index, rows, strict=True):
        sums[i] += row
        last[i] = row
    zeros, index, rows = torch.zeros(3, 4, device=device), index.to(device), rows.to(device)
    with deterministic():
        assert torch.equal(zeros.index_add(0, index, rows).cpu(), sums)
        assert torch.equal(zeros.scatter_add(0, index[:, None].expand(200, 4), rows).cpu(), sums)
        assert torch.equal(zeros.index_put((index,), rows).cpu(), last)


@pytest.mark.cuda_engine
def test_a_few_updates_to_a_large_narrow_table_also_accumulate_in_float32(device):
    table = torch.zeros(2**22, 2, dtype=torch.bfloat16, device=device)
    table.index_add_(0, torch.full((512,), 7, device=device), table.new_ones(512, 2))
    assert table[6:9].tolist() == [[0, 0], [512, 512], [0, 0]]


@pytest.mark.simulator
def test_assigning_a_number_through_a_mask_does_not_wait_for_the_device(device):
    x, mask = torch.zeros(2, 3, device=device), torch.tensor([False, True, True], device=device)
    before = sim.counters()["synchronizations"]
    x[:, mask] = 4
    assert sim.counters()["synchronizations"] == before
    assert x.tolist() == [[0, 4, 4], [0, 4, 4]]


def test_embedding_gradients_skip_padding_and_scale_by_frequency():
    def embed(table, words):
        return F.embedding(words, table, padding_idx=2), F.embedding(words, table, scale_grad_by_freq=True)

    assert_matches_cpu(embed, noise(6, 8).requires_grad_(), integers(6, 3, 7))


def test_max_norm_scales_a_repeated_row_once():
    assert_matches_cpu(lambda t, i: (F.embedding(i, t, max_norm=1.5), t), noise(6, 4), torch.tensor([1, 4, 1, 1, 5]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_may_be_empty_or_hold_padding(mode):
    def bags(table, words, offsets, *scales):
        return F.embedding_bag(
            words, table, offsets, mode=mode, padding_idx=3, per_sample_weights=next(iter(scales), None)
        )

    words, offsets = torch.tensor([1, 3, 1, 0, 3, 5, 4]), torch.tensor([0, 0, 4, 5])
    scales = [noise(7).requires_grad_()] if mode == "sum" else []
    assert_matches_cpu(bags, noise(6, 5).requires_grad_(), words, offsets, *scales)


BAD_INDEX_OPS = {
    "embedding": lambda t, i: F.embedding(i, t),
    "index": lambda t, i: t[i],
    "index_select": lambda t, i: t.index_select(0, i),
    "gather": lambda t, i: t.gather(0, i[:, None]),
    "take": lambda t, i: t[:, 0].take(i),
    "_index_put_impl_": lambda t, i: t.index_put_((i,), t[:2].clone()),
    "index_add_": lambda t, i: t.index_add_(0, i, t[:2].clone()),
    "index_fill_": lambda t, i: t.index_fill_(0, i, 7),
    "scatter_": lambda t, i: t.scatter_(0, i[:, None], 7),
    "_embedding_bag_forward_only": lambda t, i: F.embedding_bag(i, t, torch.tensor([0]).to(i.device)),
}


@pytest.mark.cuda_engine
@pytest.mark.parametrize("name", BAD_INDEX_OPS)
def test_a_bad_index_names_the_op_writes_nothing_outside_and_leaves_the_device_usable(device, name):
    frame = torch.ones(6, 2, device=device)
    for bad in (4, -5, 2**40):
        with pytest.raises(IndexError, match=rf"{name}\(\): index {bad} is out of bounds .* size 4"):
            BAD_INDEX_OPS[name](frame[1:5], torch.tensor([1, bad], device=device)).cpu()
        assert frame[::5].tolist() == [[1, 1], [1, 1]]


@pytest.mark.cuda_engine
def test_offsets_beyond_the_indices_are_reported(device):
    words, offsets = torch.tensor([0, 1], device=device), torch.tensor([0, 9], device=device)
    with pytest.raises(RuntimeError, match=r"'offsets' must rise from 0 to at most 2, .* holds 9"):
        F.embedding_bag(words, torch.ones(2, 3, device=device), offsets).cpu()


def test_a_failed_asynchronous_assertion_raises_once(device):
    flags = torch.tensor([1.0, 0.0], device=device)
    with pytest.raises(RuntimeError, match="the mask is wrong"):
        torch._assert_async(flags[1], "the mask is wrong")
        flags.cpu()
    torch._assert_async(flags[0])
    assert flags.tolist() == [1, 0]


def embedding_gradient(index, rows):
    table = rows.new_zeros(3, 2).requires_grad_()
    return torch.autograd.grad(F.embedding(index, table), table, rows)[0]


def bag_gradient(index, rows):
    table = rows.new_zeros(3, 2).requires_grad_()
    return torch.autograd.grad(F.embedding_bag(index[:, None], table, mode="max"), table, rows)[0]


@pytest.mark.cuda_engine
@pytest.mark.parametrize(
    "add_rows",
    [
        embedding_gradient,
        bag_gradient,
        lambda index, rows: rows.new_zeros(3, 2).index_put_((index,), rows, accumulate=True),
        lambda index, rows: torch.sparse_coo_tensor(index[None], rows, (3, 2)).coalesce().values(),
    ],
    ids=["embedding", "bag", "index_put", "coalesce"],
)
def test_what_torch_cuda_repeats_is_summed_in_a_fixed_order(device, add_rows):
    # Runs of 128, 128^2 and more, among whole numbers that show any term that is lost or taken twice.
    index = torch.cat([torch.zeros(77), torch.ones(33_000), torch.full((300,), 2)]).long()
    index = index[torch.randperm(len(index), generator=torch.Generator().manual_seed(0))]
    rows = noise(len(index), 2, dtype=torch.int64).float()
    assert torch.equal(add_rows(index.to(device), rows.to(device)).cpu(), add_rows(index, rows))
    # A one is lost beside 2^24, so the sum shows its order: four chunks of 128, and then the rest singly.
    run = torch.ones(600, 2).index_fill_(0, torch.tensor([0]), 2**24)
    index, rows = torch.cat([torch.zeros(600), torch.tensor([1, 2])]).long(), F.pad(run, (0, 0, 0, 2))
    assert add_rows(index.to(device), rows.to(device))[0, 0].item() == 2**24 + 384
