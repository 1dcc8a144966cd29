"""Each of the host engine's own kernels, at sizes that reach all of its loops, against float64."""

import ctypes
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from differential import (
    assert_within,
    check_sum_of_products,
    column_major,
    in_float64,
    run_our_kernel,
    spoiled,
    wide,
)

CAPABILITY = torch.backends.cpu.get_cpu_capability()
pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(CAPABILITY not in ("AVX2", "AVX512"), reason="we have no kernels for this processor"),
]

aten = torch.ops.aten
FINITE_OR_NOT = pytest.mark.parametrize("values", [wide, lambda *sizes: spoiled(wide(*sizes))], ids=["wide", "spoiled"])
LAYOUTS = pytest.mark.parametrize("layout", [torch.Tensor.contiguous, column_major], ids=["by_rows", "by_columns"])


@pytest.fixture(autouse=True)
def rng():
    torch.manual_seed(0)
    return random.Random(0)


@FINITE_OR_NOT
@LAYOUTS
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 8, 13, 16, 19, 24, 31, 64, 150])
def test_products(rows, layout, values, rng):
    for depth, columns in (5, 37), (47, 8), (259, 131), (801, rng.randint(250, 400)):
        a, b = values(rows, depth), layout(values(depth, columns))
        check_sum_of_products(torch.mm, rng.choice([a, column_major(a)]), b)
        out = torch.full((rows, columns), torch.nan)
        check_sum_of_products(lambda c, a, b, out: torch.addmm(c, a, b, out=out), values(columns), a, b, out)
    check_sum_of_products(torch.bmm, values(3, rows, 401), layout(values(3, 401, 203)))


@LAYOUTS
@pytest.mark.parametrize(("rows", "depth", "columns"), [(32, 390, 2500), (3200, 20, 70), (300, 64, 3001)])
def test_products_of_several_bands(rows, depth, columns, layout):
    check_sum_of_products(torch.addmm, wide(columns), wide(rows, depth), layout(wide(depth, columns)))


@LAYOUTS
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("rows", [1, 4, 8, 32])
def test_rounding_errors_that_all_point_one_way_do_not_add_up_over_a_deep_product(rows, batch, layout):
    a, b = torch.full((batch, rows, 40_000), 0.1), torch.full((batch, 40_000, 17), 0.1)
    check_sum_of_products(torch.bmm, a, layout(b), roundings=48)


@LAYOUTS
@pytest.mark.parametrize("rows", [1, 8, 32, 200])
def test_a_product_sees_a_write_that_pytorch_does_not(rows, layout):
    x, weight = torch.ones(rows, 256, device="mydev"), layout(torch.ones(256, 256, device="mydev"))
    assert all((x @ weight).eq(256).all() for _ in range(4))
    ctypes.memset(weight.data_ptr(), 0, weight.nbytes)
    assert not (x @ weight).any()


# Channels, output channels, image, window, stride, padding, dilation, groups.
CONVOLUTIONS = [
    (32, 41, (13, 15), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (67, 37, (9, 37), (3, 3), (2, 2), (1, 1), (1, 1), 1),
    (400, 19, (7, 9), (1, 1), (1, 1), (0, 0), (1, 1), 1),
    (17, 16, (14, 19), (1, 1), (2, 2), (0, 0), (1, 1), 2),
    (16, 43, (11, 21), (2, 5), (1, 1), (0, 4), (2, 2), 2),
    (19, 25, (12, 17), (3, 2), (2, 1), (3, 0), (1, 1), 1),
]
FORWARD_ONLY = [
    (3, 17, (23, 40), (7, 7), (2, 2), (3, 3), (1, 1), 1),
    (5, 16, (20, 50), (3, 3), (3, 3), (1, 2), (1, 2), 1),
]


def convolution_operands(case, values):
    channels, out_channels, image, window, *options, groups = case
    return values(2, groups * channels, *image), values(groups * out_channels, channels, *window), (*options, groups)


def convolution_gradient(which, options):
    *window, groups = options
    wanted = [which == "image", which == "weight", False]
    return lambda *tensors: aten.convolution_backward(*tensors, None, *window, False, [0, 0], groups, wanted)


@FINITE_OR_NOT
@pytest.mark.parametrize("case", CONVOLUTIONS + FORWARD_ONLY)
def test_convolutions(case, values):
    image, weight, options = convolution_operands(case, values)
    check_sum_of_products(F.conv2d, image, weight, values(len(weight)), *options)


@FINITE_OR_NOT
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_gradients_of_convolutions(case, values):
    image, weight, options = convolution_operands(case, values)
    grad = values(*F.conv2d(image, weight, None, *options).shape)
    check_sum_of_products(convolution_gradient("image", options), grad, image, weight.nan_to_num(0, 0, 0))
    check_sum_of_products(convolution_gradient("weight", options), grad, image, weight)


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_an_infinite_weight_spoils_only_the_pixels_under_it(case):
    image, weight, options = convolution_operands(case, torch.randn)
    operands = torch.randn_like(F.conv2d(image, weight, None, *options)), image, spoiled(weight)
    gradient = convolution_gradient("image", options)
    ours = gradient(*(operand.to("mydev") for operand in operands))[0]
    assert torch.equal(ours.cpu().isfinite(), in_float64(gradient, *operands)[0].isfinite())


def test_pixels_under_zero_taps_leave_no_trace():
    image, weight = torch.randn(1, 32, 16, 16), torch.randn(32, 32, 3, 3)
    weight[:, :, 2] = 0
    image[:, :, 9:] *= 1e12
    check_sum_of_products(F.conv2d, image, weight, None, 1, 1)


def attend(query, key, value, mask, causal):
    return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, causal, attn_mask=mask)


def attend_backward(grad, query, key, value, out, log_sum_exp, mask, causal):
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return backward(grad, query, key, value, out, log_sum_exp, 0, causal, attn_mask=mask)


def attention_weights(query, key, mask, causal):
    scores = query.double() @ key.double().mT * query.size(-1) ** -0.5 + (0 if mask is None else mask)
    if causal:
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)


@pytest.mark.parametrize("masking", ["none", "causal", "infinite", "lowest"])
@pytest.mark.parametrize(
    ("queries", "keys", "size"),
    [(1, 1100, 64), (2, 9, 20), (3, 530, 80), (4, 200, 7), (5, 600, 33), (110, 37, 130), (401, 590, 24), (7, 1, 512)],
)
def test_attention_and_its_gradients(queries, keys, size, masking):
    query, key = torch.randn(1, queries, 4, size).transpose(1, 2), torch.randn(1, 2, keys, size) * 2
    value, grad, mask, causal = wide(1, 2, keys, size), wide(1, 4, queries, size), None, masking == "causal"
    if masking in ("infinite", "lowest"):
        hidden = -torch.inf if masking == "infinite" else torch.finfo(torch.float32).min
        mask = torch.randn(1, 4, queries, keys)
        mask[mask < -0.5] = mask[0, 1, 0] = mask[0, 2, -1, :520] = hidden
    out, log_sum_exp = run_our_kernel(attend, query, key, value, mask, causal)
    gradients = run_our_kernel(attend_backward, grad, query, key, value, out, log_sum_exp, mask, causal)

    query, grad = query.double(), grad.double()
    key, value = key.double().repeat_interleave(2, 1), value.double().repeat_interleave(2, 1)
    weights = attention_weights(query, key, mask, causal)

    def formulas(query, key, value, grad, sign):
        to_weights = grad @ value.mT
        to_scores = weights * (to_weights + sign * (weights * to_weights).sum(-1, keepdim=True)) * size**-0.5
        shared = [x.unflatten(1, (2, 2)).sum(2) for x in (to_scores.mT @ query, weights.mT @ grad)]
        return weights @ value, to_scores @ key, *shared

    exact = formulas(query, key, value, grad, -1)
    magnitudes = formulas(query.abs(), key.abs(), value.abs(), grad.abs(), 1)
    # A score's absolute error is its weight's relative error.
    for sides in zip([out, *gradients], exact, magnitudes, strict=True):
        assert_within(*sides, roundings=64)


@pytest.mark.parametrize("queries", [1, 3, 4, 5, 100])
@pytest.mark.parametrize("size", [20, 64, 256])
def test_the_weights_that_backward_recomputes_from_huge_scores_add_up_to_one(queries, size):
    query, key, value = torch.randn(1, 2, queries, size) * 1e3, *torch.randn(2, 1, 2, 300, size) * 1e3
    key[:, :, 150:] = key[:, :, :150]  # Ties, so that the logarithm of the sum is not zero.
    out, log_sum_exp = run_our_kernel(attend, query, key, value, None, False)
    *_, to_value = run_our_kernel(
        attend_backward, torch.ones_like(out), query, key, value, out, log_sum_exp, None, False
    )
    torch.testing.assert_close(to_value.sum(2), torch.full((1, 2, size), float(queries)))


def test_backward_over_some_of_the_keys_gives_their_share():
    query, key, value, grad = torch.randn(4, 1, 1, 40, 16)
    mask = torch.full((1, 1, 1, 40), 100.0)
    saved = run_our_kernel(attend, query, key, value, mask, False)
    whole = run_our_kernel(attend_backward, grad, query, key, value, *saved, mask, False)
    some = key[:, :, :20].clone(), value[:, :, :20].clone()
    part = run_our_kernel(attend_backward, grad, query, *some, *saved, mask[..., :20].clone(), False)
    torch.testing.assert_close(part[2], whole[2][:, :, :20], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("queries", [2, 20])
@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("operand", range(3), ids=["query", "key", "value"])
def test_attention_with_an_element_that_is_not_finite(operand, bad, queries):
    query, key, value = operands = torch.randn(1, 2, queries, 21), *torch.randn(2, 1, 2, 530, 21)
    operands[operand][0, 1, -1, -1] = bad
    weights = attention_weights(query, key, None, False)
    out, _ = run_our_kernel(attend, query, key, value, None, False)
    assert_within(out, weights @ value.double(), weights @ value.double().abs(), roundings=64)


def check_normalized(ours, x, dims, weight, bias, epsilon):
    x = x.double()
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    scale = weight / (variance + epsilon).sqrt()
    assert_within(ours, (x - mean) * scale + bias, (x.abs() + x.abs().mean(dims, True)) * scale.abs() + bias.abs(), 8)


@FINITE_OR_NOT
@pytest.mark.parametrize("size", [32, 45, 777, 20_001])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_layer_norm(size, offset, values):
    x, weight, bias = values(9, size) + offset, wide(size), wide(size)
    out, *_ = run_our_kernel(aten.native_layer_norm, x, [size], weight, bias, 1e-5)
    check_normalized(out, x, 1, weight, bias, 1e-5)


@FINITE_OR_NOT
@pytest.mark.parametrize("shape", [(1, 5, 33), (300, 7, 49), (3, 6, 5001)])
def test_batch_norm(shape, values):
    x, weight, bias = values(*shape), wide(shape[1]), wide(shape[1])
    out, *_ = run_our_kernel(aten.native_batch_norm, x, weight, bias, None, None, True, 0.1, 1e-5)
    check_normalized(out, x, (0, 2), weight[:, None], bias[:, None], 1e-5)

    mean, variance = wide(shape[1]), wide(shape[1]).abs()
    out, *_ = run_our_kernel(aten.native_batch_norm, x, weight, bias, mean, variance, False, 0.1, 1e-5)
    scale, mean, bias = (weight / (variance.double() + 1e-5).sqrt())[:, None], mean.double()[:, None], bias[:, None]
    assert_within(out, (x - mean) * scale + bias, ((x - mean) * scale).abs() + bias.abs(), 4)


def check_rounded_once(function, *arguments):
    for ours, exact in zip(run_our_kernel(function, *arguments), in_float64(function, *arguments), strict=True):
        torch.testing.assert_close(ours, exact.to(ours.dtype), rtol=0, atol=0, equal_nan=True)


def any_floats(size):
    """Every exponent is as likely as any other, so results overflow and underflow."""
    return spoiled(torch.randint(-(2**31), 2**31, (size,), dtype=torch.int32).view(torch.float32))


@pytest.mark.parametrize("size", [7, 64, 50_001])
def test_elementwise_ops(size):
    for op, suffix in itertools.product(["add", "sub", "mul", "div"], ["", "_"]):
        for other in any_floats(size), 0.375, -3, 0:
            check_rounded_once(getattr(torch.Tensor, op + suffix), any_floats(size), other)
    for function in torch.relu, torch.relu_, torch.square:
        check_rounded_once(function, any_floats(size))
    check_rounded_once(aten.threshold_backward, any_floats(size), any_floats(size), 0)
    check_sum_of_products(lambda x: x**3, spoiled(wide(size)), roundings=1)


@FINITE_OR_NOT
@pytest.mark.parametrize("width", [5, 17, 71])
def test_max_pooling(width, values):
    for size, stride, ceil_mode in itertools.product([2, 3], [1, 2], [False, True]):
        image = values(2, 9, 23, width)
        check_rounded_once(aten.max_pool2d_with_indices, image, [size], [stride], [size // 2], [1], ceil_mode)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64, torch.complex128], ids=str)
def test_cat(dtype):
    parts = [torch.randint(99, (70, length, 13)).to(dtype) for length in (1, 50, 7)]
    assert torch.equal(*run_our_kernel(lambda *parts: torch.cat(parts, 1), *parts), torch.cat(parts, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_what_is_left_to_aten_needs_no_test_here(dtype):
    x = torch.randn(1, 16, 32, 32).to("mydev", dtype)
    before = torch.ops.mydev._host_kernel_calls()
    results = [F.conv2d(x, x.view(16, 16, 8, 8)), F.max_pool2d(x, 2), F.layer_norm(x, [32])]
    if dtype == torch.float64:
        results += [x @ x, x + x, attend(x, x, x, None, False)[0]]
    assert all(result.dtype == dtype for result in results)
    assert torch.ops.mydev._host_kernel_calls() == before


@pytest.mark.skipif(CAPABILITY != "AVX512", reason="the processor has no second instruction set")
def test_the_avx2_kernels_too(run_python):
    result = run_python(
        f"import pytest; raise SystemExit(pytest.main(['-qx', {__file__!r}]))", ATEN_CPU_CAPABILITY="avx2"
    )
    assert result.returncode == 0, result.stdout
