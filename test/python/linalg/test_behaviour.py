"""Layouts, batches, gradients, bad input, and what a call costs."""

import pytest
import torch
from counting import count
from cpu_reference import assert_matches_cpu, noise
from residuals import distance, from_orthonormal, matrix
from torch import linalg

pytestmark = pytest.mark.cuda_engine


def of_eigh(a):
    values, vectors = linalg.eigh(a)
    return values, vectors * values.exp().unsqueeze(-2) @ vectors.mH


def of_svd(a):
    u, values, vh = linalg.svd(a, full_matrices=False)
    return values, u @ vh


# Each takes a positive definite matrix, and has a result with no freedom of sign.
FUNCTIONS = {
    "solve_triangular": lambda a: linalg.solve_triangular(a, a.flip(-1), upper=True, unitriangular=True),
    "cholesky": linalg.cholesky,
    "cholesky_inverse": lambda a: torch.cholesky_inverse(linalg.cholesky(a)),
    "lu": linalg.lu,
    "inv": linalg.inv,
    "slogdet": linalg.slogdet,
    "qr": linalg.qr,
    "eigh": of_eigh,
    "svd": of_svd,
    "lstsq": lambda a: linalg.lstsq(a, a.flip(-1), driver="gels").solution,
    "matrix_exp": linalg.matrix_exp,
}
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def definite(n, *batch):
    return matrix("plain", n, n, torch.float32, hermitian=True, batch=batch)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_blocked_results_and_gradients_match_the_cpu_with_odd_strides(name):
    frame = torch.zeros(35, 2, 107)
    a = frame.permute(1, 0, 2)[..., 2::3].copy_(definite(35, 2))
    assert_matches_cpu(FUNCTIONS[name], a.detach().requires_grad_(), **CLOSE)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (2, 0, 40, 40)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_empty_matrices_and_batches_match_the_cpu(name, shape):
    assert_matches_cpu(FUNCTIONS[name], torch.empty(shape))


@pytest.mark.parametrize("batch", [300, pytest.param(66000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_large_batches_match_the_cpu(name, batch):
    assert_matches_cpu(FUNCTIONS[name], definite(2, batch), **CLOSE)


def test_a_gradient_that_depends_on_strides_matches_the_cpu():
    for function in (torch.det, lambda a: torch.slogdet(a)[1], lambda a: linalg.solve(a, a[0].cos())):
        for view in (lambda t: t, lambda t: t.T, lambda t: t[:4, :4], lambda t: t[:4, ::2], lambda t: t[::2, :4].T):
            assert_matches_cpu(function, view(noise(8, 8)).requires_grad_(), **CLOSE)


def test_pivots_and_reflectors_are_lapacks():
    assert_matches_cpu(lambda a: (*linalg.lu_factor(a), *torch.geqrf(a), *linalg.ldl_factor(a)), noise(45, 45), **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
def test_the_reflectors_of_a_tall_matrix_are_lapacks_too(dtype):
    assert_matches_cpu(torch.geqrf, noise(2, 4200, 5, dtype=dtype), rtol=1e-4, atol=1e-5)


def test_the_other_triangle_is_never_read():
    a = definite(40).masked_fill(torch.ones(40, 40).triu(1).bool(), torch.nan)
    for function in (linalg.cholesky, linalg.eigvalsh, lambda a: linalg.solve_triangular(a, a.tril(), upper=False)):
        assert_matches_cpu(function, a, **CLOSE)


@pytest.mark.parametrize("garbage", [1e20, torch.nan])
def test_eigh_ignores_imaginary_parts_on_the_diagonal(garbage):
    a = noise(4, 4, dtype=torch.cfloat)
    a.diagonal().imag.fill_(garbage)
    assert_matches_cpu(linalg.eigvalsh, a, **CLOSE)


def test_lu_without_pivoting_keeps_the_order_of_rows(device):
    a = definite(70)[:, :50]
    factors, pivots = linalg.lu_factor(a.to(device), pivot=False)
    _, lower, upper = torch.lu_unpack(factors, pivots)
    assert pivots.tolist() == list(range(1, 51)) and distance(lower @ upper, a) < 1e-6


def test_a_zero_matrix_has_orthonormal_factors(device):
    u, values, vh = linalg.svd(torch.zeros(37, 34, device=device))
    assert not values.any() and from_orthonormal(u) == from_orthonormal(vh) == 0


def test_the_values_of_a_diagonal_matrix_are_exact_however_small(device):
    values = torch.tensor([3e-30, 0.1, 7.0])
    a = values.diag().to(device)
    assert torch.equal(linalg.eigvalsh(a).cpu(), values) and torch.equal(linalg.svdvals(a).cpu(), values.flip(0))


def test_svd_takes_cusolvers_drivers(device):
    a = noise(4, 3).to(device)
    assert torch.equal(linalg.svdvals(a, driver="gesvdj"), linalg.svdvals(a))
    with pytest.raises(RuntimeError, match="unknown svd driver"):
        linalg.svdvals(a, driver="gesdd")


@pytest.mark.parametrize("driver", [None, "gelsd"])
def test_least_squares_of_deficient_rank_give_the_shortest_solution(device, driver):
    a, b = matrix("rank-deficient", 20, 9, torch.float32), noise(20, 2)
    result = linalg.lstsq(a.to(device), b.to(device), driver=driver)
    assert result.rank == 3 and distance(result.solution, linalg.pinv(a) @ b) < 1e-5


def test_each_matrix_of_a_batch_is_squared_as_often_as_it_needs():
    skew = noise(5, 5) - noise(5, 5).T
    assert_matches_cpu(linalg.matrix_exp, torch.stack([skew * 0, skew * 1e-3, skew * 30, skew * torch.nan]), **CLOSE)


def test_the_exponential_of_halves_is_rounded_once(device):
    a = noise(5, 5).half()
    torch.testing.assert_close(a.to(device).matrix_exp().cpu(), a.double().matrix_exp().half())


def test_a_linear_combination_of_matrices_matches_the_cpu():
    combine = torch._compute_linear_combination
    assert_matches_cpu(
        lambda x, c: (combine(x, c), combine(x, c, out=x.new_ones(2, 4, 5))), noise(3, 4, 5), noise(2, 3)
    )


@pytest.mark.parametrize("factor", [linalg.cholesky_ex, linalg.lu_factor_ex, linalg.inv_ex, linalg.ldl_factor_ex])
def test_info_names_the_first_bad_pivot_of_each_matrix(factor):
    a = torch.eye(70).repeat(3, 1, 1)
    a[0, 3, 3] = a[0, 50, 50] = a[2, 69, 69] = 0
    assert_matches_cpu(lambda a: factor(a).info, a)


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (linalg.cholesky, -1, r"\(Batch element 1\).*leading minor of order 36 is not positive-definite"),
        (linalg.cholesky, torch.nan, "leading minor of order 36 is not positive-definite"),
        (linalg.inv, 0, "diagonal element 36 is zero"),
        (lambda a: linalg.solve(a, a), 0, "input matrix is singular"),
        (lambda a: linalg.lstsq(a, a, driver="gels"), 0, r"does not have full rank \(error code: 36\)"),
        (linalg.svd, torch.nan, "contained non-finite values"),
        (linalg.svdvals, torch.inf, "contained non-finite values"),
        (linalg.eigh, torch.nan, "failed to converge"),
        (lambda a: linalg.lstsq(a, a), torch.nan, "contained non-finite values"),
    ],
)
def test_a_bad_matrix_gets_pytorchs_error(device, function, value, message):
    a = torch.eye(40).repeat(2, 1, 1)
    a[1, 35, 35] = value
    with pytest.raises(linalg.LinAlgError, match=message):
        function(a.to(device))


@pytest.mark.parametrize(
    "function", [linalg.det, linalg.inv, lambda a: linalg.qr(a).R, lambda a: linalg.ldl_factor_ex(a).LD]
)
def test_a_nan_reaches_the_result(device, function):
    a = noise(40, 40)
    a[7, 2] = torch.nan
    assert function(a.to(device)).isnan().any()


@pytest.mark.parametrize("pivots", [[1, 0, 3], [1, 2, 4], [1, 2, -3], [-2, 2, 3], [1, 2, -(2**31)]])
@pytest.mark.parametrize("use", [linalg.lu_solve, linalg.ldl_solve, lambda a, pivots, _: torch.lu_unpack(a, pivots).P])
def test_a_bad_pivot_is_an_error(device, use, pivots):
    a = torch.eye(3, device=device)
    with pytest.raises(RuntimeError, match=r"[Pp]ivots"):
        use(a, torch.tensor(pivots, dtype=torch.int32, device=device), a).cpu()


def solve_with_itself(a):
    return linalg.solve_triangular(a, a, upper=False)


NEVER_WAIT = [solve_with_itself, linalg.cholesky_ex, linalg.lu_factor_ex, linalg.inv_ex, linalg.det, linalg.qr]


@pytest.mark.parametrize("function", NEVER_WAIT)
def test_a_factorisation_never_waits_and_so_replays_in_a_graph(device, function):
    a = torch.eye(40, device=device)
    function(a)
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        result = function(a)
    a.copy_(definite(40))
    graph.replay()
    torch.testing.assert_close(result, function(a), rtol=0, atol=0)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("function", "most"),
    [(solve_with_itself, 4), (linalg.cholesky_ex, 4), (linalg.lu_factor_ex, 10), (torch.geqrf, 10)],
)
def test_launches_grow_with_the_panels_and_not_with_the_columns_or_the_batch(function, most):
    def launches(n, batch):
        return count(function, torch.eye(n).repeat(batch, 1, 1))["launches"]

    assert launches(32, 1) == launches(8, 50) <= most
    for panels in (3, 10):
        assert launches(32 * panels, 1) <= most * panels


@pytest.mark.simulator
def test_columns_of_unlike_scales_cost_an_svd_no_more_sweeps():
    a, scales = noise(64, 64), (4 * noise(64, seed=1)).exp()
    assert count(linalg.svdvals, a * scales)["launches"] <= count(linalg.svdvals, a)["launches"]


@pytest.mark.simulator
def test_jacobi_gives_each_32_columns_a_block_and_each_16_a_round():
    # A diagonal matrix takes one sweep.
    small, large = (count(linalg.eigvalsh, torch.eye(n)) for n in (64, 128))
    assert large["launches"] - small["launches"] == 3 * 64 // 16
    assert large["blocks"] > 4 * large["launches"]
