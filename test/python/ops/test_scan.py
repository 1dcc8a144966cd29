"""Running totals, and the ops that list selected elements."""

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("shape", [(), (0, 3), (70, 3), (5, 33), (3, 1025), (30_001,), (3_000, 3), (2, 300, 37)])
def test_cumsum_is_exact_along_each_dimension(shape):
    x = noise(*shape, dtype=torch.int64) * 2**40 + 1
    assert_matches_cpu(lambda t: [t.cumsum(dim) for dim in range(max(t.dim(), 1))], x)


def test_cumsum_works_in_place_on_a_strided_view():
    assert_matches_cpu(lambda t: [t[:, ::2].cumsum_(1), t.cumsum_(1)], noise(2, 20_000, dtype=torch.int64))


def test_half_precision_runs_in_float():
    assert_matches_cpu(lambda t: t.cumsum(0), torch.ones(8192, dtype=torch.float16), rtol=0, atol=0)


def test_the_other_scans_match_with_ties_infinities_and_nan():
    x = noise(3, 1500).round()
    x[0, :4], x[0, 700], x[1, 900], x[1, 1200] = -INF, INF, NAN, NAN
    assert_matches_cpu(lambda t: [t.cummax(1), t.cummin(0), t.logcumsumexp(1), t[:, :20].cumprod(1)], x)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5, 7), (4, 5_001)])
def test_selected_elements_come_in_row_major_order(shape):
    def select(x, mask):
        source = x.flatten() if x.dim() else x[None]
        return [mask.nonzero(), mask.nonzero_static(size=9), x.masked_select(mask), x.masked_scatter(mask, source)]

    transposed = noise(*shape[::-1]).permute(tuple(range(len(shape)))[::-1])
    assert_matches_cpu(select, transposed, noise(*shape, dtype=torch.bool))


def test_masked_scatter_reports_a_short_source_and_the_device_carries_on(device):
    x, mask = torch.zeros(5, device=device), torch.ones(5, dtype=torch.bool, device=device)
    with pytest.raises(RuntimeError, match="Number of elements of source < number of ones in mask"):
        x.masked_scatter(mask, x[:4]).cpu()
    assert x.masked_scatter(mask, x + 1).tolist() == [1] * 5
