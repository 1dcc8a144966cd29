"""Sorting, order statistics, searching and counting."""

import random

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise

NAN, INF = float("nan"), float("inf")
EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("shape", [(), (0, 3), (70, 1), (90, 5), (3, 300), (2, 2048), (2, 2049), (1, 9_000)])
def test_sort_is_stable_in_both_directions_for_rows_of_any_length(shape):
    x = noise(*shape).mul(3).round()
    assert_matches_cpu(lambda t: [t.sort(stable=True), t.sort(stable=True, descending=True)], x, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nan_sorts_last_and_the_zeros_are_equal(dtype):
    x = torch.tensor([0.0, NAN, -INF, -0.0, 2.0, -NAN, INF, -1.0, 0.0], dtype=dtype)
    assert_matches_cpu(lambda t: [t.sort(stable=True), t.sort(stable=True, descending=True)], x, **EXACT)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int64])
def test_integers_sort_by_value_along_an_outer_dimension(dtype):
    assert_matches_cpu(lambda t: t.sort(dim=0, stable=True), noise(40, 3, dtype=dtype))


def test_a_sort_may_write_over_its_input():
    def sort_in_place(t):
        return torch.sort(t, stable=True, out=(t, t.new_empty(0, dtype=torch.int64)))

    assert_matches_cpu(sort_in_place, noise(5_000), **EXACT)


def test_topk_matches_for_any_k():
    rng = random.Random(0)
    lengths = [rng.choice([1, 7, 100, 2048, 4500]) for _ in range(12)]
    cases = [(n, min(n, rng.choice([0, 1, 2, 3, 64, 700, 1025, n]))) for n in lengths]
    for length, k in [*cases, (50_257, 50), (9_000, 1_000)]:
        x = torch.randperm(length, generator=torch.Generator().manual_seed(k)).float()
        assert_matches_cpu(lambda t, k=k: t.topk(k, largest=k % 3 > 0), x if length > 5000 else torch.stack([x, -x]))


def test_order_statistics_match_with_and_without_nan():
    x = noise(4, 21)
    x[1, 5] = x[1, 9] = NAN
    assert_matches_cpu(lambda t: [t.median(1), t.nanmedian(1, True), t.median(), t.nanmedian(), t.kthvalue(2, 0)], x)
    assert_matches_cpu(lambda t: t.mode(1), noise(5, 12).round())


def test_among_ties_the_values_match_and_each_index_points_at_its_value(device):
    def select(t):
        return [t.topk(9, 1), t.kthvalue(1200, 1, True), t.mode(1, True)]

    x = noise(2, 3000).round()
    for actual, expected in zip(select(x.to(device)), select(x), strict=True):
        assert actual.values.tolist() == expected.values.tolist() == x.gather(1, actual.indices.cpu()).tolist()
        assert all(len(set(row)) == len(row) for row in actual.indices.tolist())


def test_searching_finds_either_side_of_equal_values():
    def search(rows, values):
        return [torch.searchsorted(rows, values, right=True), torch.bucketize(values, rows[0], out_int32=True)]

    values = noise(3, 8, seed=1).round()
    values[0, 0] = NAN
    assert_matches_cpu(search, noise(3, 20).round().sort().values, values)


def test_unique_gives_values_inverse_and_counts():
    def find(t):
        wanted = {"return_inverse": True, "return_counts": True}
        return [t.unique(**wanted), t.unique(dim=0, **wanted), t.unique_consecutive(**wanted)]

    assert_matches_cpu(find, noise(30, 2, dtype=torch.int64) // 8)


def test_counting_and_repeating_match():
    def count(t):
        return [t.bincount(minlength=12), t.float().histc(4), t.float().histc(3, 2, 7), torch.repeat_interleave(t)]

    assert_matches_cpu(count, noise(500, dtype=torch.int64).abs())


def test_histc_counts_integers_as_cuda_does(device):
    assert torch.tensor([0, 3, 3, 1, 9], device=device).histc(4, 0, 3).tolist() == [1, 1, 0, 2]


@pytest.mark.parametrize(("repeats", "size", "message"), [([2, -1], None, "negative"), ([2, 1], 4, "does not match")])
def test_bad_repeats_are_reported(device, repeats, size, message):
    with pytest.raises(RuntimeError, match=message):
        torch.repeat_interleave(torch.tensor(repeats, device=device), output_size=size).cpu()
