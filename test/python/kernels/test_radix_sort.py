"""Rows that are long enough for the radix sort."""

import pytest
import torch
from counting import count
from cpu_reference import noise

pytestmark = pytest.mark.cuda_engine

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
SPECIAL = [0.0, -0.0, torch.nan, -torch.nan, torch.inf, -torch.inf]


def any_bits(shape, dtype):
    """Every digit varies, and a third of the elements repeat."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(256, (*shape, dtype.itemsize), dtype=torch.uint8, generator=generator).view(dtype)[..., 0]
    repeated = torch.tensor(SPECIAL, dtype=dtype) if dtype.is_floating_point else x.flatten()[:6].clone()
    x[..., ::3] = repeated[torch.randint(6, x[..., ::3].shape, generator=generator)]
    return x


def assert_sorts_as_the_cpu(x, device, **options):
    actual, expected = x.to(device).sort(stable=True, **options), x.sort(stable=True, **options)
    assert torch.equal(actual.indices.cpu(), expected.indices)
    bits = x.view(BITS[x.itemsize])
    assert torch.equal(actual.values.cpu().view(bits.dtype), bits.gather(options.get("dim", -1), expected.indices))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.uint8, (3, 4097)),
        (torch.int8, (8192,)),
        (torch.float16, (2, 9001)),
        (torch.bfloat16, (9001,)),
        (torch.int32, (33_000,)),
        (torch.float32, (2, 33_000)),
    ],
    ids=str,
)
def test_it_is_stable_with_nan_last_and_equal_zeros_and_changes_no_bit(device, dtype, shape, descending):
    assert_sorts_as_the_cpu(any_bits(shape, dtype), device, descending=descending)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.int64, torch.float64], ids=str)
def test_eight_bytes_take_eight_digits(device, dtype):
    assert_sorts_as_the_cpu(any_bits((2**19 + 5,), dtype), device, descending=dtype.is_floating_point)


def test_many_segments_along_an_outer_dimension_give_a_block_several_tiles(device):
    assert_sorts_as_the_cpu(noise(8200, 433, dtype=torch.bool), device, dim=0)


def test_a_large_k_keeps_the_start_of_each_row(device):
    x = torch.stack([torch.randperm(40_000), torch.randperm(40_000)]).float()
    torch.testing.assert_close(tuple(x.to(device).topk(1500)), tuple(x.topk(1500)), check_device=False, rtol=0, atol=0)


@pytest.mark.simulator
@pytest.mark.parametrize("length", [2**17, pytest.param(2**24, marks=pytest.mark.slow)])
def test_floats_take_at_most_five_passes_however_many_they_are(length):
    counts = count(torch.sort, noise(length))
    one_pass = 2 * length * (4 + 8)  # Values and indices, read and written.
    assert counts["global_bytes_read"] + counts["global_bytes_written"] <= 3.6 * one_pass
    assert counts["launches"] == 4 * 3  # For each digit, one moves the data, one reads the values and one scans counts.
