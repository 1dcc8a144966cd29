"""The ways in which large or transposed operands are walked. Whole numbers, so the results must be equal."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise

pytestmark = pytest.mark.cuda_engine

EXACT = {"rtol": 0, "atol": 0}


def numbered(*shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()) % 251).view(shape).to(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64, torch.complex128], ids=str)
def test_a_transposing_copy_is_right_up_to_its_ragged_edges(dtype):
    def copies(x):
        padded = x.new_zeros(3, 70, 2, 50)
        padded[:, 1:68, :, 2:47] = x.permute(0, 3, 2, 1)
        return padded, x.permute(2, 3, 0, 1).contiguous(), x[0, 1:, 0].t().flip(1).contiguous()

    assert_matches_cpu(copies, numbered(3, 45, 2, 67, dtype=dtype), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(3, 64, 48), (2, 48, 32), (2, 7, 16), (2, 16, 12), (1, 2, 16), (5, 64, 9)], ids=str)
def test_operands_may_lie_across_each_other(dtype, shape):
    turned = numbered(shape[0], shape[2], shape[1], dtype=dtype).mT
    assert_matches_cpu(lambda a, b: (a + b, b + a, a + b[:1]), numbered(*shape, dtype=dtype), turned, **EXACT)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 601, 403), torch.float32),
        ((1, 67, 6001), torch.float16),
        ((3, 299, 301), torch.bool),
        ((2, 3, 20_011), torch.float32),
        ((2, 10_007, 6), torch.uint8),
    ],
    ids=str,
)
def test_a_large_unaligned_or_narrow_transpose_is_right_up_to_its_edges(shape, dtype):
    def combine(a, b):
        turned = b[:, 1:].mT
        return turned.contiguous(), a.double().copy_(turned), torch.where(a[:1] > 0, a, turned)

    b = noise(shape[0], shape[2] + 1, shape[1], dtype=dtype)
    assert_matches_cpu(combine, noise(*shape, dtype=dtype, seed=1), b, **EXACT)


@pytest.mark.parametrize("shape", [(1001, 67), (67, 1001), (1031, 256), (97, 7, 129)], ids=str)
def test_a_broadcast_row_is_added_once_to_any_number_of_rows(shape):
    assert_matches_cpu(lambda a, b: (a + b, a[1:].add_(b), a), numbered(*shape), numbered(*shape[1:]) + 1, **EXACT)


@pytest.mark.parametrize("other", [(1, 1, 256), (1, 35, 1), (64, 1, 1), (64, 1, 256), (1, 35, 256), ()], ids=str)
def test_a_large_broadcast_reaches_every_element(other):
    assert_matches_cpu(lambda a, b: (a + b, a.add_(b, alpha=2)), numbered(64, 35, 256), numbered(*other) + 1, **EXACT)


@pytest.mark.parametrize("rows", [1021, 1025, 1026, 1029])
def test_rows_need_not_be_a_multiple_of_four(rows):
    assert_matches_cpu(torch.add, numbered(rows, 512), numbered(512), **EXACT)


def test_large_lookups_and_scatters_move_every_row():
    def move(table, index):
        return F.embedding(index, table), torch.zeros_like(table).index_copy_(0, index, table)

    assert_matches_cpu(move, numbered(512, 768), noise(512).argsort(), **EXACT)


def test_a_large_broadcast_and_a_transpose_go_together():
    operands = numbered(1024, 512), numbered(512, 1024).t(), numbered(512)
    assert_matches_cpu(torch.addcmul, *operands, **EXACT)


def test_a_few_long_rows_of_softmax_are_spread_over_the_card():
    assert_matches_cpu(lambda x: x.log_softmax(1), noise(2, 70_000).requires_grad_(), rtol=1e-5, atol=1e-4)
