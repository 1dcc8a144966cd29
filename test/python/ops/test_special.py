"""The special functions that we derive ourselves, in double precision and over a wide range."""

import mpmath
import pytest
import torch
from cpu_reference import assert_matches_cpu
from torch import special

POSITIVE = torch.logspace(-8, 2.8, 60, dtype=torch.float64)
REAL = torch.cat([POSITIVE, -POSITIVE, torch.tensor([0, float("nan")])])
TIGHT = {"rtol": 1e-9, "atol": 1e-13}


@pytest.mark.parametrize("name", ["digamma", "i0e", "i1e", "log_ndtr", "scaled_modified_bessel_k1"])
def test_functions_of_one_argument_have_double_precision(name):
    assert_matches_cpu(getattr(special, name), REAL, **TIGHT)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "zeta"])
def test_functions_of_two_arguments_have_double_precision(name):
    values = torch.cat([POSITIVE[20::2], torch.tensor([0, 1, -2.5])])
    assert_matches_cpu(getattr(special, name), values[:, None], values, **TIGHT)


def test_the_incomplete_gamma_function_holds_for_huge_arguments():
    shape = torch.tensor([[1e5], [9e6], [1e8], [1e14]], dtype=torch.float64)
    assert_matches_cpu(special.gammainc, shape, shape + shape.sqrt() * torch.linspace(-3, 3, 7), rtol=1e-6, atol=1e-9)


@pytest.mark.cuda_engine
def test_airy_has_double_precision(device):
    # The CPU's is right to only seven digits near -2.6.
    points = torch.cat([POSITIVE, -POSITIVE, torch.linspace(-9, 3, 25)])
    expected = torch.tensor([float(mpmath.airyai(x)) for x in points.tolist()], dtype=torch.float64)
    torch.testing.assert_close(special.airy_ai(points.to(device)).cpu(), expected, **TIGHT)


def test_polygamma_of_each_order():
    assert_matches_cpu(lambda x: [x.polygamma(order) for order in (0, 2, 3, 6)], POSITIVE, **TIGHT)


@pytest.mark.parametrize("name", ["chebyshev_polynomial_t", "shifted_chebyshev_polynomial_w", "legendre_polynomial_p"])
def test_polynomials_of_low_and_high_degree(name):
    x = torch.tensor([-1.5, -1, -0.7, 0, 0.3, 1, 2], dtype=torch.float64)
    assert_matches_cpu(getattr(special, name), x[:, None], torch.tensor([-1, 0, 1, 2.5, 8, 9, 40]).double(), **TIGHT)
