"""Sizes past 16 and 32 bits are right, and past a limit the refusal is clear."""

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise
from torch.nn import functional

MANY = 65_536 + 3


def positions(tensor):
    return torch.arange(len(tensor), device=tensor.device).flip(0)


# Each takes a tensor of the shape (rows, 2, 2).
OVER_ROWS = {
    "add": lambda x: x + x.transpose(1, 2),
    "sum": lambda x: (x.sum(2), x.sum(1), x.amax(0)),
    "softmax": lambda x: x.softmax(2),
    "layer_norm": lambda x: functional.layer_norm(x, (2, 2), eps=0.1),
    "bmm": lambda x: x @ x,
}
OVER_ROWS_SLOWLY = {
    "mm": lambda x: x[:, 0] @ x[0],
    "scan": lambda x: (x.cumsum(1), x.cumsum(2), x.cummax(0).values),
    "sort": lambda x: (x.sort(2).values, x.topk(1, 1).values, x.argmax(1)),
    "index": lambda x: (x[positions(x)], x.index_select(0, positions(x)), x.index_add(0, positions(x), x)),
    "embedding": lambda x: functional.embedding(positions(x), x[:, 0]),
    "cat": lambda x: (torch.cat([x, x], 1), x.triu(), x.roll(1, 0)),
    "conv": lambda x: functional.conv1d(x, x[:2].detach()),
    "pool": lambda x: (functional.max_pool2d(x, 2), functional.avg_pool2d(x, 2)),
    "upsample": lambda x: (functional.interpolate(x, 3, mode="linear"), functional.pad(x, (1, 1), "reflect")),
    "norms": lambda x: (functional.group_norm(x, 1, eps=0.1), functional.instance_norm(x, eps=0.1)),
    "cross_entropy": lambda x: functional.cross_entropy(x[:, 0], positions(x) % 2, reduction="none"),
    "attention": lambda x: functional.scaled_dot_product_attention(*[x.detach().repeat(1, 1, 4).unsqueeze(1)] * 3),
}
EVERY_OP = [*OVER_ROWS, *(pytest.param(name, marks=pytest.mark.slow) for name in OVER_ROWS_SLOWLY)]


@pytest.mark.parametrize("name", EVERY_OP)
def test_more_than_65535_rows_or_batches(name):
    assert_matches_cpu((OVER_ROWS | OVER_ROWS_SLOWLY)[name], noise(MANY, 2, 2))


@pytest.fixture
def release_memory():
    yield
    torch.mydev.empty_cache()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OVER_ROWS, *OVER_ROWS_SLOWLY])
def test_rows_that_lie_more_than_2_to_the_31_elements_apart(device, release_memory, name):
    """Only a few pages of the 8 GiB are touched."""
    function, values = (OVER_ROWS | OVER_ROWS_SLOWLY)[name], noise(3, 2, 2)
    spread = torch.empty_strided(values.shape, (2**30 + 4, 2, 1), device=device).copy_(values)
    torch.testing.assert_close(function(spread), function(values), check_device=False)


@pytest.mark.slow
def test_a_tensor_of_more_than_2_to_the_31_elements(device, release_memory):
    x = torch.zeros(2**31 + 1024, dtype=torch.uint8, device=device)
    x[torch.tensor([5, 2**31 + 7], device=device)] = torch.tensor([2, 3], dtype=torch.uint8, device=device)
    x.add_(1)
    assert (x[4:6].tolist(), x[2**31 + 6 : 2**31 + 8].tolist(), x[-1].item()) == ([1, 3], [1, 4], 1)
    assert x.argmax().item() == 2**31 + 7
    assert x.sum().item() == len(x) + 5


def test_64_dimensions_work_when_they_can_be_merged():
    assert_matches_cpu(lambda x: (x + x.transpose(0, 63)).sum(63), noise(2, *[1] * 61, 3, 2))


@pytest.mark.cuda_engine
def test_17_dimensions_that_cannot_be_merged_have_no_kernel(device):
    x = torch.ones([2] * 17, device=device)
    assert (x[0] + x[0].permute(*reversed(range(16)))).sum().item() == 2**17
    with pytest.raises(NotImplementedError, match=r"17 dimensions that cannot be merged.*at most 16"):
        x + x.permute(*reversed(range(17)))


@pytest.mark.cuda_engine
@pytest.mark.parametrize(
    "update",
    [
        lambda x, deep, index: x.index_reduce_(2, index, deep, "prod", include_self=False),
        lambda x, deep, index: x.index_put_([index], deep, accumulate=True),
        lambda x, deep, index: torch.sort(x, dim=1, stable=True, out=(x, deep.long())),
        lambda x, deep, index: torch.cummax(x, 0, out=(x, deep.long())),
        lambda x, deep, index: x.index_put_([index.cpu()], deep),
    ],
)
def test_an_update_in_several_launches_declines_before_the_first(device, update):
    values = noise(*[2] * 17)
    x, deep = values.to(device), values.to(device).permute(*reversed(range(17)))
    with pytest.raises(NotImplementedError, match="MYDEV_FALLBACK=error forbids"):
        update(x, deep, torch.tensor([1, 1], device=device))
    assert torch.equal(x.cpu(), values)


def test_an_update_in_place_has_a_kernel_when_17_dimensions_merge():
    def update(x, index):
        x = x.clone().transpose(0, 16).index_add_(2, index, x).contiguous()
        return torch.sort(x, dim=3, stable=True, out=(x, x.long()))

    assert_matches_cpu(update, noise(*[2] * 17), torch.tensor([1, 0]))


@pytest.mark.parametrize("size", [2**45, 2**62])
def test_an_absurd_size_is_out_of_memory(device, size):
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
        torch.empty(size, dtype=torch.uint8, device=device)


@pytest.mark.parametrize("index", [64, 127])
def test_a_device_past_the_last_is_refused(index):
    with pytest.raises(RuntimeError, match=f"there is no mydev:{index}"):
        torch.ones(1, device=f"mydev:{index}")


@pytest.mark.cuda_engine
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("struct Big { char bytes[32765]; }; __global__ void k(Big) {}", "parameter space overflowed.*32764"),
        ("__global__ void k(int i) { __shared__ volatile char s[49153]; s[i] = 1; }", "too much shared data"),
    ],
)
def test_a_kernel_that_is_too_large_is_refused_when_it_is_compiled(source, message):
    with pytest.raises(RuntimeError, match=message):
        torch.mydev.compile_kernel(source, "k")
