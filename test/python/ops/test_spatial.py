"""Pooling, padding, upsampling, folding and grid sampling, with their gradients."""

import random

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise

CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}
CLOSE = dict(rtol=1e-4, atol=1e-4)


def check_random_cases(rank, make_op, cases=8):
    """`make_op(rng, sizes)` gives a function of an image with those spatial sizes. Half are channels-last."""
    rng = random.Random(rank)
    for case in range(cases):
        sizes = [rng.randint(5, 8) for _ in range(rank)]
        image = noise(2, 3, *sizes, seed=case)
        if case % 2 and rank > 1:
            image = image.contiguous(memory_format=CHANNELS_LAST[rank])
        assert_matches_cpu(make_op(rng, sizes), image.requires_grad_(), check_stride=True, **CLOSE)


def random_window(rng, rank):
    kernel = [rng.randint(1, 3) for _ in range(rank)]
    stride = [rng.randint(1, 3) for _ in range(rank)]
    return dict(kernel_size=kernel, stride=stride, padding=[rng.randint(0, size // 2) for size in kernel])


@pytest.mark.parametrize("rank", [2, 3])
def test_max_pooling_matches_the_cpu(rank):
    def make_op(rng, sizes):
        options = dict(random_window(rng, rank), dilation=rng.randint(1, 2), ceil_mode=rng.random() < 0.5)
        return lambda x: getattr(F, f"max_pool{rank}d")(x, return_indices=True, **options)

    check_random_cases(rank, make_op)


def test_max_pooling_spreads_nan_and_points_inside_a_window_of_minus_infinity():
    image = torch.full((1, 1, 4, 4), float("-inf"))
    image[0, 0, 0, 1] = float("nan")
    assert_matches_cpu(lambda x: F.max_pool2d(x, 2, return_indices=True), image)


@pytest.mark.parametrize("rank", [2, 3])
def test_average_pooling_matches_the_cpu(rank):
    def make_op(rng, sizes):
        options = dict(ceil_mode=rng.random() < 0.5, count_include_pad=rng.random() < 0.5)
        options |= dict(random_window(rng, rank), divisor_override=rng.choice((None, None, 5)))
        return lambda x: getattr(F, f"avg_pool{rank}d")(x, **options)

    check_random_cases(rank, make_op)


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_adaptive_pooling_shrinks_and_grows(kind):
    def make_op(rng, sizes):
        output = [rng.randint(2, 11) for _ in sizes]
        return lambda x: getattr(F, f"adaptive_{kind}_pool2d")(x, output)

    check_random_cases(2, make_op)


def test_fractional_pooling_and_unpooling_match_the_cpu():
    def pool(x, samples):
        out, indices = F.fractional_max_pool2d(x, 2, (3, 4), return_indices=True, _random_samples=samples)
        return out, indices, F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)

    assert_matches_cpu(pool, noise(2, 3, 8, 6).requires_grad_(), noise(2, 3, 2).sigmoid())


@pytest.mark.parametrize(("mode", "rank"), [("reflect", 1), ("reflect", 2), ("replicate", 2), ("replicate", 3)])
def test_padding_adds_and_crops(mode, rank):
    def make_op(rng, sizes):
        padding = [rng.randint(-2, 4) for _ in range(2 * rank)]
        return lambda x: F.pad(x, padding, mode)

    check_random_cases(rank, make_op)


@pytest.mark.parametrize(
    ("mode", "rank", "antialias"),
    [
        ("nearest", 2, False),
        ("nearest-exact", 1, False),
        ("trilinear", 3, False),
        ("bicubic", 2, False),
        ("bilinear", 2, True),
        ("bicubic", 2, True),
    ],
)
def test_interpolation_shrinks_and_grows(mode, rank, antialias):
    def make_op(rng, sizes):
        options = rng.choice(
            [dict(size=[rng.randint(2, 17) for _ in sizes]), dict(scale_factor=rng.choice((0.6, 2.3)))]
        )
        if not mode.startswith("nearest"):
            options["align_corners"] = rng.random() < 0.5
        return lambda x: F.interpolate(x, mode=mode, antialias=antialias, **options)

    check_random_cases(rank, make_op)


@pytest.mark.parametrize(("mode", "factor"), [("nearest", 1.1), ("nearest", 2.1), ("bilinear", 1.1)])
def test_a_factor_that_rounds_to_a_whole_growth_is_ignored_as_on_the_cpu(mode, factor):
    assert_matches_cpu(lambda x: F.interpolate(x, scale_factor=factor, mode=mode), noise(1, 2, 4, 4).requires_grad_())


def test_folding_and_unfolding_match_the_cpu():
    def make_op(rng, sizes):
        options = dict(random_window(rng, 2), dilation=rng.randint(1, 2))
        size, step = rng.randint(1, 4), rng.randint(1, 4)
        return lambda x: (F.fold(F.unfold(x, **options), sizes, **options), x.unfold(2, size, step))

    check_random_cases(2, make_op)


@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 2), ("bicubic", 2), ("nearest", 2), ("bilinear", 3)])
def test_grid_sample_matches_the_cpu_inside_and_outside_the_image(mode, rank):
    def sample(image, grid):
        outside = ("zeros", "border", "reflection")
        return [F.grid_sample(image, grid, mode, padding, corners) for padding in outside for corners in (False, True)]

    image, grid = noise(2, 3, *(4, 5, 3)[:rank]), noise(2, *(3, 4, 2)[:rank], rank, seed=1) * 1.5
    assert_matches_cpu(sample, image.requires_grad_(), grid.requires_grad_(), **CLOSE)


@pytest.mark.cuda_engine
def test_a_deterministic_gradient_of_grid_sample_needs_the_fallback(device):
    image, grid = torch.ones(1, 1, 2, 2, device=device, requires_grad=True), torch.zeros(1, 1, 1, 2, device=device)
    out = F.grid_sample(image, grid, align_corners=False)
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(NotImplementedError, match="deterministic algorithms were asked for"):
            out.backward(torch.ones_like(out))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.cuda_engine
def test_out_arguments_of_spatial_ops_may_be_strided(device):
    image = noise(1, 2, 4, 4)
    frame = torch.zeros(1, 2, 6, 12, device=device)
    torch._C._nn.reflection_pad2d(image.to(device), [1, 1, 1, 1], out=frame[..., ::2])
    assert torch.equal(frame[..., ::2].cpu(), F.pad(image, [1, 1, 1, 1], "reflect"))
    assert not frame[..., 1::2].cpu().any()
