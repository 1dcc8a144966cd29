"""The products of a mixture of experts."""

import itertools

import pytest
import torch
from capturing import capture
from cpu_reference import assert_matches_cpu, to_device
from products import whole

ENDS = [3, 3, 77, 78, 90]


def offsets(ends, device):
    return torch.tensor(ends, dtype=torch.int32, device=device)


def expected_product(a, b, ends):
    a, b, parts = a.double(), b.double(), [slice(*pair) for pair in itertools.pairwise([0, *ends])]
    if a.dim() == 3:
        return expected_product(b.T, a.mT, ends).T
    if b.dim() == 2:
        return torch.stack([a[:, part] @ b[part] for part in parts])
    return torch.cat([*(a[part] @ each for part, each in zip(parts, b, strict=True)), 0 * a[ends[-1] :] @ b[0]])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "shapes", [((95, 40), (5, 40, 70)), ((5, 70, 41), (41, 95)), ((70, 95), (95, 24))], ids=["rows", "columns", "depth"]
)
def test_offsets_divide_a_dimension_and_what_is_left_gets_zeros(device, shapes, transposed, dtype):
    a, b = (whole(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes))
    if transposed:
        a, b = a.mT.contiguous().mT, b.mT.contiguous().mT
    actual = torch._grouped_mm(to_device(a, device), to_device(b, device), offsets(ENDS, device))
    assert torch.equal(actual.cpu(), expected_product(a, b, ENDS).to(dtype))


def test_more_experts_than_a_warp_has_lanes(device):
    ends = [group // 9 for group in range(70)]
    a, b = whole(7, 8), whole(70, 8, 4, seed=1)
    actual = torch._grouped_mm(a.to(device), b.to(device), offsets(ends, device))
    assert torch.equal(actual.cpu().double(), expected_product(a, b, ends))


def test_gradients_and_plain_batches_match_the_cpu(device):
    a, b = whole(90, 16).requires_grad_(), whole(5, 16, 8, seed=1).requires_grad_()
    assert_matches_cpu(torch._grouped_mm, a, b, offsets(ENDS, "cpu"), device=device)
    assert_matches_cpu(torch._grouped_mm, whole(5, 4, 16), b, device=device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_graph_follows_the_offsets_of_each_replay(device, dtype):
    a, b = whole(16, 16, dtype=dtype), whole(3, 16, 16, dtype=dtype, seed=1)
    operands = a.to(device), b.to(device), offsets([0, 0, 0], device)
    graph, result = capture(lambda: torch._grouped_mm(*operands))
    for ends in [5, 5, 16], [1, 9, 12]:
        operands[2].copy_(offsets(ends, device))
        graph.replay()
        assert torch.equal(result.cpu().double(), expected_product(a, b, ends))


@pytest.mark.parametrize(("ends", "culprit"), [([4, 2, 8], 2), ([-1, 2, 8], -1), ([4, 8, 1 << 30], 1 << 30)])
@pytest.mark.parametrize("shape", [(3, 8, 8), (8, 8)])
def test_offsets_out_of_order_or_range_raise(device, shape, ends, culprit):
    a, b = torch.ones(8, 8, device=device), torch.ones(shape, device=device)
    with pytest.raises(RuntimeError, match=f"'offs' must rise from 0 to at most 8, but holds {culprit}"):
        torch._grouped_mm(a, b, offsets(ends, device)).cpu()


def test_operands_that_do_not_fit_raise(device):
    a, b = torch.ones(8, 8, device=device), torch.ones(3, 8, 8, device=device)
    for message, arguments in [
        ("batch sizes have to match", (b, offsets([8], device))),
        ("contraction dimension", (b[:, :4], offsets([1, 2, 8], device))),
        ("'offs' must be a vector of int32", (b, offsets([1, 2, 8], device).long())),
        ("pass 'offs'", (b,)),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch._grouped_mm(a, *arguments)
