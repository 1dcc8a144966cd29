"""Elementwise ops at the values and layouts that PyTorch's operator database does not reach."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise

NAN, INF = float("nan"), float("inf")
EXACT = {"rtol": 0, "atol": 0}
EDGES = torch.tensor([NAN, -INF, -1e30, -7.5, -3.0, -2.5, -1.0, -0.5, -0.0, 0.0, 0.1, 0.5, 1.0, 3.0, 100.0, INF])

UNARY = (
    "exp expm1 log log1p sqrt rsqrt sigmoid tanh sin erf round frac sign signbit abs angle nan_to_num isposinf logit"
)
BINARY = "div floor_divide remainder fmod pow maximum fmin copysign logaddexp nextafter heaviside le logical_xor"
ACTIVATIONS = (
    "relu relu6 leaky_relu elu selu gelu silu mish softplus hardswish hardsigmoid hardshrink softshrink logsigmoid glu"
)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_ops_agree_at_infinities_zeros_and_nan(name):
    # The CPU's angle of -0.0 is 0 in some releases, as documented, and pi in others. Adding zero drops that sign.
    assert_matches_cpu(getattr(torch, name), EDGES + 0 if name == "angle" else EDGES)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_ops_agree_on_every_pair_of_edge_values(name):
    assert_matches_cpu(getattr(torch, name), EDGES[:, None], EDGES)


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activations_have_the_cpus_values_and_gradients(name):
    assert_matches_cpu(getattr(F, name), (noise(6, 10) * 4).t().requires_grad_())


@pytest.mark.parametrize("name", ["sqrt", "log1p", "expm1", "tan", "asin", "acosh", "atanh"])
def test_complex_functions_take_the_cpus_side_of_each_branch_cut(name):
    parts = torch.tensor([-30.0, -2.0, -0.25, -0.0, 0.0, 1e-4, 0.5, 3.0])
    assert_matches_cpu(getattr(torch, name), torch.complex(parts[:, None], parts))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integer_division_and_shifts_are_exact(dtype):
    limits = torch.iinfo(dtype)
    a = torch.tensor([limits.min + 1, -9, -8, -1, 0, 1, 9, limits.max], dtype=dtype)[:, None]
    b = torch.tensor([-8, -1, 1, 3, 7, 8, 64], dtype=dtype)
    assert_matches_cpu(lambda a, b: [a // b, a % b, a.fmod(b), a << b, a >> b, a.pow(b), a.gcd(b)], a, b, **EXACT)


def test_integer_division_by_zero_raises_and_the_device_carries_on(device):
    x = torch.tensor([4, 0], device=device)
    for divide in (lambda: x // x, lambda: x % 0):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide().cpu()
    assert (x // 3).tolist() == [1, 0]


def test_small_powers_match_the_general_one():
    assert_matches_cpu(lambda x: [x**e for e in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)] + [2**x], noise(9).abs())


def test_nextafter_steps_by_the_spacing_of_a_narrow_type():
    assert_matches_cpu(torch.nextafter, EDGES.bfloat16()[:, None], EDGES.bfloat16(), **EXACT)


def test_clamps_keep_nan_from_the_input_and_from_the_bounds():
    assert_matches_cpu(lambda x, y: [x.clamp(-1, 1), x.clamp(NAN, 1), x.clamp(y, x[10])], EDGES, EDGES.flip(0), **EXACT)


@pytest.mark.cuda_engine
def test_a_lone_nan_bound_gives_nan(device):
    """The CPU of PyTorch 2.11 ignores it."""
    assert EDGES.to(device).clamp(min=NAN).isnan().all()


def test_a_number_that_the_dtype_cannot_hold_is_refused(device):
    with pytest.raises(RuntimeError, match=r"without overflow|outside the representable range"):
        torch.ones(2, dtype=torch.int8, device=device).clamp(min=1000)
    with pytest.raises(RuntimeError, match="without overflow"):
        torch.ones(2, dtype=torch.half, device=device).masked_fill(torch.tensor(True), -1e9)


def test_where_and_masked_fill_broadcast_and_write_through_views():
    def run(x, mask):
        x[:, 1:].masked_fill_(mask[1:], x[0, 1])
        return [x, x.masked_fill(mask, -INF), torch.where(mask, x, 2), x[:, :1].masked_fill(mask, 1)]

    assert_matches_cpu(run, noise(5, 3).t(), torch.tensor([True, True, False, True, False]), **EXACT)


@pytest.mark.parametrize("count", [0, 5, 200])
def test_isin_finds_values_among_few_and_many(count):
    assert_matches_cpu(torch.isin, torch.arange(-3, 40), torch.arange(count).flip(0) * 3)


def test_ranges_follow_the_cpu(device):
    def ranges(d):
        return [
            torch.arange(2**55, 2**55 + 9, 2, device=d),
            torch.arange(1, -2, -0.1, device=d),
            torch.linspace(-3, 7, 11, device=d),
            torch.linspace(0, 10, 4, dtype=torch.int32, device=d),
            torch.logspace(-2, 3, 7, base=2, device=d),
            torch.eye(3, 5, device=d),
        ]

    torch.testing.assert_close(ranges(device), ranges("cpu"), check_device=False)


@pytest.mark.parametrize("diagonal", [-9, -2, 0, 1, 9])
def test_triangles_and_their_indices_follow_the_cpu(device, diagonal):
    assert_matches_cpu(lambda x: [x.tril(diagonal), x.mT.triu_(diagonal)], noise(2, 4, 8), **EXACT)
    for indices in (torch.tril_indices, torch.triu_indices):
        for shape in ((4, 7), (7, 4), (0, 3)):
            assert indices(*shape, diagonal, device=device).tolist() == indices(*shape, diagonal).tolist()


ATEN = torch.ops.aten
RARE = {
    "add_relu": lambda x, y: [ATEN._add_relu(x, y, alpha=2), ATEN._add_relu_(x, 0.5)],
    "glu_jvp": lambda x, y: ATEN.glu_jvp(F.glu(x), x, y, 1),
    "glu_backward_jvp": lambda x, y: ATEN.glu_backward_jvp(x, F.glu(x), x, F.glu(y), y, 1),
    "shift_in_place": lambda x, y: [x.int().__ilshift__(2), (9 * y).int().__irshift__(x.int().abs())],
    "remainder_of_number": lambda x, y: torch.remainder(3, x),
    "range": lambda x, y: ATEN.range(1, 4, 0.5, device=x.device),
    "fill_expanded": lambda x, y: x[0].expand(3, 4).masked_fill_(y > 0.8, 7),
}


@pytest.mark.filterwarnings("ignore:.*expanded tensor")
@pytest.mark.parametrize("name", RARE)
def test_ops_that_the_operator_database_lacks_match_the_cpu(name):
    assert_matches_cpu(RARE[name], noise(3, 4), noise(3, 4, seed=1))
