"""Random ops: the right distributions, from the device's own generator."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions as D

COUNT = 4001
# A correct sampler exceeds this Kolmogorov-Smirnov distance for one seed in 100,000.
MOST_DISTANCE = 2.5 / math.sqrt(COUNT)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def full(value, device, dtype=torch.float32):
    return torch.full((COUNT,), value, dtype=dtype, device=device)


CONTINUOUS = {
    "uniform": (lambda d: full(0, d).uniform_(-2, 5), D.Uniform(-2.0, 5.0)),
    "normal": (lambda d: full(0, d).normal_(1, 3), D.Normal(1.0, 3.0)),
    "normal_double": (lambda d: torch.randn(COUNT, dtype=torch.float64, device=d), D.Normal(0.0, 1.0)),
    "normal_of_tensors": (lambda d: torch.normal(full(1, d), full(3, d)), D.Normal(1.0, 3.0)),
    "exponential": (lambda d: full(0, d).exponential_(2), D.Exponential(2.0)),
    "cauchy": (lambda d: full(0, d).cauchy_(1, 2), D.Cauchy(1.0, 2.0)),
    "log_normal": (lambda d: full(0, d).log_normal_(1, 0.5), D.LogNormal(1.0, 0.5)),
    "gamma_small": (lambda d: torch._standard_gamma(full(0.3, d)), D.Gamma(0.3, 1.0)),
    "gamma_large": (lambda d: torch._standard_gamma(full(7, d)), D.Gamma(7.0, 1.0)),
    "dirichlet": (lambda d: torch._sample_dirichlet(torch.ones(COUNT, 2, device=d))[:, 0], D.Uniform(0.0, 1.0)),
    "rrelu": (lambda d: F.rrelu(full(-1, d), 0.25, 0.5, training=True), D.Uniform(-0.5, -0.25)),
}
WEIGHTS = torch.tensor([0, 1.0, 0, 3, 6, 0])
DISCRETE = {
    "randint": (lambda d: torch.randint(-3, 4, (COUNT,), device=d) + 3, D.Categorical(torch.ones(7))),
    "bernoulli": (lambda d: full(0, d).bernoulli_(0.3), D.Bernoulli(0.3)),
    "bernoulli_of_tensor": (lambda d: full(0.3, d).bernoulli(), D.Bernoulli(0.3)),
    "geometric": (lambda d: full(0, d).geometric_(0.2) - 1, D.Geometric(0.2)),
    "poisson_small": (lambda d: torch.poisson(full(3, d)), D.Poisson(3.0)),
    "poisson_large": (lambda d: torch.poisson(full(40, d)), D.Poisson(40.0)),
    "binomial_small": (lambda d: torch.binomial(full(12, d), full(0.8, d)), D.Binomial(12, 0.8)),
    "binomial_large": (lambda d: torch.binomial(full(90, d), full(0.4, d)), D.Binomial(90, 0.4)),
    "multinomial": (lambda d: WEIGHTS.to(d).multinomial(COUNT, replacement=True), D.Categorical(WEIGHTS)),
    "multinomial_once": (lambda d: WEIGHTS.to(d).expand(COUNT, -1).multinomial(1)[:, 0], D.Categorical(WEIGHTS)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_samples_follow_their_distribution(device, name):
    draw, distribution = CONTINUOUS[name]
    quantiles = distribution.cdf(draw(device).cpu().sort().values)
    assert (quantiles - torch.arange(COUNT) / COUNT).abs().max() < MOST_DISTANCE


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_samples_follow_their_distribution(device, name):
    draw, distribution = DISCRETE[name]
    shares = draw(device).cpu().long().bincount() / COUNT
    masses = distribution.log_prob(torch.arange(len(shares)).float()).exp()
    assert (shares - masses).cumsum(0).abs().max() < MOST_DISTANCE


def test_multinomial_never_picks_a_weight_of_zero(device):
    for name in ("multinomial", "multinomial_once"):
        assert set(DISCRETE[name][0](device).tolist()) == {1, 3, 4}


def test_no_op_draws_from_the_cpus_generator_and_a_seed_replays_each(device):
    draws = [draw for draw, _ in (CONTINUOUS | DISCRETE).values()]
    draws += [lambda d: F.dropout(full(1, d)), lambda d: torch.randperm(99, device=d)]
    for draw in draws:
        torch.manual_seed(1)
        before = torch.get_rng_state()
        first, second = draw(device).cpu(), draw(device).cpu()
        assert torch.equal(torch.get_rng_state(), before)
        torch.manual_seed(1)
        assert torch.equal(draw(device).cpu(), first) and not torch.equal(first, second)


@pytest.mark.cuda_engine
def test_the_generator_is_philox_with_ten_rounds(device):
    # The known answer of Random123 for a zero key and counter.
    words = torch.empty(2, dtype=torch.int64, device=device).random_(-(2**63), None).tolist()
    assert [word % 2**64 for word in words] == [0x6627E8D5_E169C58D, 0xBC57AC4C_9B00DBD8]


def test_uniform_numbers_never_round_up_to_their_upper_bound(device):
    assert torch.rand(COUNT, dtype=torch.bfloat16, device=device).cpu().max() < 1


def test_a_fill_writes_a_view_and_nothing_around_it(device):
    frame = torch.zeros(3, 9, device=device)
    frame[0, 1:8].uniform_(1, 2)
    frame[1:, ::4].uniform_(1, 2)
    expected = torch.zeros(3, 9, dtype=torch.bool)
    expected[0, 1:8] = expected[1:, ::4] = True
    assert torch.equal(frame.cpu() != 0, expected)


def test_randperm_is_a_permutation(device):
    order = torch.randperm(300, device=device).tolist()
    assert order != sorted(order) == list(range(300))


def test_dropout_keeps_the_layout_scales_what_it_keeps_and_masks_the_gradient(device):
    x = torch.full((63, 65), 3.0, device=device).t().requires_grad_()
    y = F.dropout(x, 0.25)
    y.backward(torch.full_like(y, 3))
    assert y.stride() == x.stride()
    values = y.detach().cpu()
    assert values.unique().tolist() == pytest.approx([0, 4])
    assert (values == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(x.grad.cpu(), values)


def test_gradients_of_gamma_and_beta_samples_agree_with_the_cpus_approximations(device):
    alpha, x = torch.tensor([0.2, 0.9, 3.0, 3.0, 40.0]), torch.tensor([0.01, 0.7, 0.2, 0.8, 0.5])
    for op, arguments in (
        (torch._standard_gamma_grad, (alpha, 2 * alpha * x)),
        (torch._dirichlet_grad, (x, alpha, 2 * alpha)),
    ):
        actual = op(*(argument.to(device) for argument in arguments))
        # The CPU's are fitted to about three digits.
        torch.testing.assert_close(actual.cpu(), op(*arguments), rtol=5e-3, atol=0)


def test_bad_parameters_raise_and_the_device_carries_on(device):
    for draw in (torch.bernoulli, torch.poisson, lambda p: p.multinomial(2, replacement=True)):
        with pytest.raises(RuntimeError):
            draw(torch.tensor([0.5, -0.1], device=device)).cpu()
    assert torch.tensor([0.0, 1.0], device=device).bernoulli().tolist() == [0, 1]


@pytest.mark.cuda_engine
def test_replays_of_a_graph_draw_what_eager_calls_would(device):
    ones = torch.ones(33, device=device)

    def draw():
        return [torch.randn_like(ones), F.dropout(ones), torch.poisson(ones)]

    eager = [[tensor.tolist() for tensor in draw()] for _ in range(2)]
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        captured = draw()
    torch.manual_seed(0)
    for expected in eager:
        graph.replay()
        assert [tensor.tolist() for tensor in captured] == expected
