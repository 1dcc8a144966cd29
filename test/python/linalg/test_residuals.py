"""Backward errors beside LAPACK's, which the CPU runs. A panel has 32 columns, and a group of reflectors 128."""

import pytest
import residuals
import torch
from residuals import matrix, ratios_to_lapack

pytestmark = pytest.mark.cuda_engine

DTYPES = [
    torch.float32,
    *(pytest.param(t, marks=pytest.mark.slow) for t in (torch.float64, torch.cfloat, torch.cdouble)),
]
FULL_RANK = ["plain", "ill-conditioned"]
ANY_RANK = [*FULL_RANK, "rank-deficient"]


def assert_near_lapack(name, a, device):
    ratios = ratios_to_lapack(getattr(residuals, name), a, device)
    assert all(ratio <= 10 for ratio in ratios), ratios


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", FULL_RANK)
@pytest.mark.parametrize("name", ["solve_triangular", "cholesky", "solve", "ldl", "matrix_exp"])
def test_square_systems_are_within_10x_of_lapack(device, name, kind, dtype):
    assert_near_lapack(name, matrix(kind, 100, 100, dtype, hermitian=name == "cholesky", batch=(2,)), device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ANY_RANK)
@pytest.mark.parametrize("shape", [(170, 135), (135, 170)])
@pytest.mark.parametrize("name", ["lu", "qr"])
def test_rectangular_factors_are_within_10x_of_lapack(device, name, shape, kind, dtype):
    assert_near_lapack(name, matrix(kind, *shape, dtype), device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", [*ANY_RANK, "clustered"])
@pytest.mark.parametrize(
    ("name", "shape"), [("eigh", (23, 23)), ("eigh", (67, 67)), ("svd", (50, 35)), ("svd", (19, 40))]
)
def test_jacobi_is_within_10x_of_lapack(device, name, shape, kind, dtype):
    assert_near_lapack(name, matrix(kind, *shape, dtype, hermitian=name == "eigh"), device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", FULL_RANK)
@pytest.mark.parametrize("shape", [(60, 34), (34, 60)])
def test_least_squares_are_within_10x_of_lapack(device, shape, kind, dtype):
    assert_near_lapack("lstsq", matrix(kind, *shape, dtype), device)


@pytest.mark.parametrize("name", ["solve_triangular", "cholesky", "solve", "ldl", "qr", "eigh", "svd"])
def test_blocked_complex_matrices_are_conjugated_where_they_must_be(device, name):
    assert_near_lapack(name, matrix("plain", 40, 40, torch.cfloat, hermitian=name in ("cholesky", "eigh")), device)


@pytest.mark.parametrize(("name", "shape"), [("lu", (2000, 33)), ("ldl", (260, 260)), ("lstsq", (2000, 33))])
def test_a_panel_may_exceed_shared_memory(device, name, shape):
    assert_near_lapack(name, matrix("plain", *shape, torch.float32), device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["ill-conditioned", "rank-deficient"])
@pytest.mark.parametrize("shape", [(4099, 34), pytest.param((300_000, 4), marks=pytest.mark.slow)])
def test_a_tall_panel_is_factored_in_slices(device, shape, kind, dtype):
    assert_near_lapack("reduced_qr", matrix(kind, *shape, dtype), device)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n"),
    [("solve_triangular", 600), ("cholesky", 600), ("solve", 600), ("qr", 600), ("eigh", 260), ("svd", 260)],
)
def test_large_matrices_are_within_10x_of_lapack(device, name, n):
    a = matrix("ill-conditioned", n, n, torch.float32, hermitian=name in ("cholesky", "eigh"))
    assert_near_lapack(name, a, device)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("name", ["lu", "qr", "eigh", "svd"])
def test_squares_of_the_elements_need_not_be_representable(device, name, scale):
    assert_near_lapack(name, matrix("plain", 9, 9, torch.float32, hermitian=True) * scale, device)


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize(
    "a",
    [
        torch.ones(40, 40),
        torch.block_diag(torch.zeros(30, 30), torch.ones(5, 5)),
        torch.eye(35).flip(0),
        1 / (torch.arange(36) + torch.arange(36)[:, None] + 1),
    ],
    ids=["ones", "mostly zeros", "exchange", "Hilbert"],
)
def test_jacobi_converges_on_structured_matrices(device, name, a):
    assert_near_lapack(name, a, device)


def test_the_switch_for_tf32_and_autocast_lower_no_precision(device):
    a = matrix("plain", 70, 70, torch.float32, hermitian=True).to(device)
    functions = [torch.linalg.cholesky, torch.linalg.inv, torch.linalg.qr, torch.matrix_exp, lambda a: a @ a]
    before = [function(a) for function in functions]
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast("mydev"):
            after = [function(a) for function in functions[:-1]]
        has_tf32 = torch.mydev.get_device_capability() >= (8, 0)
        assert torch.equal(a @ a, before.pop()) != has_tf32
    finally:
        torch.set_float32_matmul_precision(precision)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
