"""Reductions, over each way in which their loop shares out work."""

import itertools
import random

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise, to_device

NAN, INF = float("nan"), float("inf")
EXACT = {"rtol": 0, "atol": 0}


def random_view(rng, dtype):
    """Any order of dimensions, with gaps, an offset or a broadcast."""
    shape = [rng.choice([1, 2, 3, 4, 8, 13, 40]) for _ in range(rng.randint(1, 3))]
    whole = noise(*(2 * size + 4 for size in shape), dtype=dtype, seed=rng.randrange(1000))
    view = whole[tuple(slice(rng.choice([0, 0, 1]), None, rng.choice([1, 1, 1, 2])) for _ in shape)]
    view = view[tuple(map(slice, shape))]
    if rng.random() < 0.2:
        view = view.expand(3, *shape)
    return view.permute(rng.sample(range(view.dim()), view.dim()))


def test_any_dimensions_of_any_layout_are_reduced_exactly():
    rng = random.Random(0)
    for _ in range(150):
        x = random_view(rng, torch.int32)
        dims = rng.sample(range(x.dim()), rng.randint(1, x.dim()))
        assert_matches_cpu(lambda t, d=dims: [t.sum(d), t.sum(d, keepdim=True), t.argmax(d[0]), t.argmax()], x)


@pytest.mark.parametrize(
    "shape", [(70_001,), (70_000,), (3, 40_000), (40_000, 3), (5_000, 64), (70_000, 2), (9, 5, 2_001)]
)
def test_tall_and_wide_shapes_are_split_over_blocks_without_loss(shape):
    x = noise(*shape, dtype=torch.int32)
    assert_matches_cpu(lambda t: [t.sum(), t.sum(0), t.sum(-1), t.argmax(0), t.argmax(-1)], x)


def test_a_sum_gives_the_same_bits_every_time(device):
    x = noise(200_000).to(device)
    assert len({x.sum().item() for _ in range(4)}) == 1


def test_half_precision_accumulates_in_float():
    ones = torch.ones(8192, 2, dtype=torch.float16)
    assert_matches_cpu(lambda t: [t.sum(0), t.sum(), t.mean(0), t.sum(0, dtype=torch.float32)], ones, **EXACT)


def test_integers_never_pass_through_a_float():
    x = torch.tensor([2**53 + 1, -(2**60) - 3, 2**53, 7])
    assert_matches_cpu(lambda t: [t.sum(), t.max(), t[:3:2].argmin(), t[2:].prod()], x)


def test_nan_wins_every_extreme_and_the_first_of_equals_wins():
    x = noise(3, 3000).round()
    x[1, 2077] = x[1, 2500] = NAN
    x[2] = -INF
    assert_matches_cpu(
        lambda t: [t.max(1), t.min(0), t.amin(1), t.aminmax(dim=1), t.max(), t.argmax(), t.nansum(1)], x, **EXACT
    )


def test_empty_input_gives_the_identity():
    def reduce(t):
        return [t.sum(1), t.sum(0), t.prod(1), t.mean(), t.all(), t.any(1), t.norm(dim=1), t.count_nonzero(), t.amax(0)]

    assert_matches_cpu(reduce, torch.empty(4, 0))


def test_truth_tests_count_any_nonzero_value():
    x = torch.tensor([[0.0, NAN, 0.25], [0.0, -0.0, 0.0]])
    assert_matches_cpu(lambda t: [t.any(1), t.all(0), t.any(), t.any(dim=()), t.count_nonzero(1)], x)


def test_variance_is_accurate_far_from_zero(device):
    x = noise(7, 3001) + 1000
    for dim, correction in itertools.product((0, 1, None), (0, 1)):
        expected = torch.var_mean(x.double(), dim, correction=correction)
        actual = torch.var_mean(x.to(device), dim, correction=correction)
        torch.testing.assert_close([t.cpu().double() for t in actual], expected, rtol=1e-3, atol=0)


@pytest.mark.cuda_engine
@pytest.mark.parametrize("shape", [(1030, 64), (64, 1028), (1031, 49)])
def test_variance_loses_nothing_to_a_large_mean_or_a_first_outlier(device, shape):
    outlier = noise(*shape)
    outlier[0], outlier[:, 0] = 1e4, -1e4
    # Running means near 1e4 are rounded to 1e-3, which no one-pass method avoids.
    for (x, tolerance), dim in itertools.product([(noise(*shape) + 1e4, 1e-3), (outlier, 1e-5)], (0, 1, None)):
        torch.testing.assert_close(x.to(device).var(dim).cpu().double(), x.double().var(dim), rtol=tolerance, atol=0)


@pytest.mark.cuda_engine
@pytest.mark.parametrize("length", [64, 67])
def test_variance_of_constant_huge_and_infinite_values_is_the_cpus(length):
    x = torch.full((6, length), 0.1)
    x[1], x[2, 0], x[3, 9], x[4, 5], x[5, 20] = 3e38, INF, -INF, torch.nan, 1e30
    assert_matches_cpu(lambda a, b: (a.var(1), b.var(0)), x, x.t().contiguous(), rtol=0, atol=0)


def test_the_deviation_of_values_whose_squares_underflow_is_a_number(device):
    x = noise(4, 4000) * 2e-23
    torch.testing.assert_close(x.to(device).std(0).cpu(), x.std(0), rtol=0, atol=1e-22)


@pytest.mark.parametrize("order", [0, 1, 2, INF, -INF, 2.5])
def test_vector_norms_match(order):
    assert_matches_cpu(lambda t: [torch.linalg.vector_norm(t, order, dim) for dim in (0, 1, None)], noise(6, 37))


def test_complex_numbers_are_reduced():
    assert_matches_cpu(lambda t: [t.conj().sum(0), t.mean(), t.std(1)], noise(5, 9, dtype=torch.complex64))


def test_an_out_argument_is_written_through_its_strides(device):
    x, frame = noise(4, 6, 3, dtype=torch.int32), torch.zeros(3, 9, dtype=torch.int64)
    moved = to_device(frame, device)
    torch.sum(x, 1, out=frame[:, 1::2].t())
    torch.sum(x.to(device), 1, out=moved[:, 1::2].t())
    assert moved.tolist() == frame.tolist()


@pytest.mark.cuda_engine
def test_more_than_two_billion_elements_are_indexed_in_64_bits(device):
    far_apart = torch.empty(2**31 + 8, dtype=torch.uint8, device=device).as_strided((3, 2), (2**30, 1))
    far_apart.copy_(torch.tensor([[1, 2], [3, 4], [5, 6]]))
    assert (far_apart.sum(0).tolist(), far_apart.sum(1).tolist()) == ([9, 12], [3, 7, 11])
