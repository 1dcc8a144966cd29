"""Softmax and the normalisation layers, with their gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise

NAN, INF = float("nan"), float("inf")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
# Within a warp, across warps, misaligned, and too long for shared memory.
ROW_SHAPES = [(70, 1), (70, 3), (33, 64), (5, 771), (67, 771), (64, 2048), (3, 4096), (2, 50_257)]


def leaf(*shape, seed=0, dtype=torch.float32):
    return noise(*shape, seed=seed, dtype=dtype).requires_grad_()


@pytest.mark.parametrize("shape", ROW_SHAPES)
def test_softmax_matches_for_rows_of_any_length(shape):
    assert_matches_cpu(lambda x: x.softmax(-1), leaf(*shape), rtol=1e-4, atol=1e-7)
    assert_matches_cpu(lambda x: x.log_softmax(-1), leaf(*shape), **CLOSE)


def test_softmax_matches_along_an_outer_dimension_and_for_an_offset_view():
    assert_matches_cpu(lambda x: [x.softmax(1), x.log_softmax(0), x.flatten()[1:].softmax(0)], leaf(3, 40, 12))


@pytest.mark.parametrize("shape", [(301, 2, 1), (9, 13, 1), (2, 21, 300), (3, 257, 5), (1, 1024, 11), (1, 1025, 8)])
def test_softmax_matches_for_short_rows_and_columns_of_any_length(shape):
    assert_matches_cpu(lambda x: [x.softmax(1), x.log_softmax(1)], leaf(*shape), **CLOSE)


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_treats_infinities_and_nan_as_the_cpu_does(dim):
    x = torch.tensor([[-INF, -INF, -INF], [-INF, 0.0, 1.0], [INF, 0.0, 1.0], [NAN, -INF, -INF], [1e30, -1e30, 0.0]])
    x = x if dim == 1 else x.t().contiguous()
    assert_matches_cpu(lambda t: [t.softmax(dim), t.log_softmax(dim), torch._safe_softmax(t, dim)], x)


def test_more_rows_than_a_grid_is_high_are_all_normalised():
    assert_matches_cpu(lambda x: x.softmax(-1), noise(70_000, 2))


@pytest.mark.parametrize("shape", ROW_SHAPES[1:])
def test_layer_and_rms_norm_match_for_rows_of_any_length(shape):
    x, weight, bias = leaf(*shape), leaf(shape[1], seed=1), leaf(shape[1], seed=2)
    assert_matches_cpu(lambda x, w, b: F.layer_norm(x, shape[1:], w, b), x, weight, bias, **CLOSE)
    assert_matches_cpu(lambda x, w: [F.rms_norm(x, shape[1:], w), F.layer_norm(x, shape[1:])], x, weight, **CLOSE)


def exact_gradients(grad, x, weight, centred):
    """In long double, since the CPU's own float64 sums are no closer than ours."""
    grad, x, weight = (tensor.double().numpy().astype(np.longdouble) for tensor in (grad, x, weight))
    x = x - centred * x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    x, scaled = x * rstd, grad * weight
    of_input = rstd * (scaled - centred * scaled.mean(1, keepdims=True) - x * (scaled * x).mean(1, keepdims=True))
    return [of_input, (grad * x).sum(0), *[grad.sum(0)] * centred]


# Enough rows for a card, with a short last group: a warp a row, two warps, many rounds, a vector for every thread.
@pytest.mark.cuda_engine
@pytest.mark.parametrize(
    ("shape", "dtype", "offset"),
    [
        ((1061, 260), torch.float32, 0),
        ((1061, 260), torch.float32, 1),
        ((1061, 1028), torch.float32, 0),
        ((4301, 256), torch.float32, 0),
        ((1061, 4096), torch.float32, 0),
        ((1061, 520), torch.bfloat16, 0),
        ((1061, 130), torch.float64, 0),
    ],
)
def test_the_parameters_gradients_of_many_rows_match(shape, dtype, offset):
    def gradients(grad, flat, weight):
        x, weight = flat[offset:].view(shape).requires_grad_(), weight.requires_grad_()
        bias = torch.zeros_like(weight, requires_grad=True)
        centred = torch.autograd.grad(F.layer_norm(x, shape[1:], weight, bias), (x, weight, bias), grad)
        return *centred, *torch.autograd.grad(F.rms_norm(x, shape[1:], weight, 1e-5), (x, weight), grad)

    flat = noise(shape[0] * shape[1] + offset, dtype=dtype, seed=1) + 1
    grad, weight = noise(*shape, dtype=dtype), noise(shape[1], dtype=dtype, seed=2)
    x = flat[offset:].view(shape)
    expected = exact_gradients(grad, x, weight, True) + exact_gradients(grad, x, weight, False)
    for found, wanted in zip(gradients(grad.to("mydev"), flat.to("mydev"), weight.to("mydev")), expected, strict=True):
        assert abs(found.cpu().double().numpy() - wanted).max() <= 4 * torch.finfo(dtype).eps * abs(wanted).max()


def test_half_precision_rows_are_normalised_in_float():
    x, weight = noise(4, 3000, dtype=torch.bfloat16) + 8, noise(3000, seed=1)
    assert_matches_cpu(lambda x, w: [x.softmax(1), torch.native_layer_norm(x, [3000], w, w, 1e-5)], x, weight)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_batch_norm_matches_and_keeps_the_memory_format(training, memory_format):
    def run(x, weight, bias, mean, variance):
        out = F.batch_norm(x, mean, variance, weight, bias, training)
        assert out.is_contiguous(memory_format=memory_format)
        return out, mean, variance

    for shape in ((3, 5, 7, 7), (16, 8, 12, 12)):
        x = noise(*shape).to(memory_format=memory_format).requires_grad_()
        parameters = leaf(shape[1], seed=1), leaf(shape[1], seed=2), noise(shape[1]), noise(shape[1]).abs() + 0.5
        assert_matches_cpu(run, x, *parameters, **CLOSE)


# One launch: by vectors, singly, over several warps, and past 48 KiB of shared memory. Then too large for the chip.
SET_SHAPES = [(2, 4, 32), (3, 6, 49), (5, 4, 600), (4, 108, 3100), (2, 2, 30_000)]


@pytest.mark.parametrize("shape", SET_SHAPES)
def test_batch_and_group_norm_match_for_sets_of_any_size(shape):
    def run(x, weight, bias, mean, variance):
        results = F.batch_norm(x, mean, variance, weight, bias, True), F.group_norm(x, shape[1] // 2, weight, bias)
        return *results, F.instance_norm(x), mean, variance

    parameters = leaf(shape[1], seed=1), leaf(shape[1], seed=2), noise(shape[1]), noise(shape[1]).abs() + 0.5
    assert_matches_cpu(run, (noise(*shape) + 3).requires_grad_(), *parameters, **CLOSE)


@pytest.mark.cuda_engine
@pytest.mark.parametrize("parameters", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("length", [64, 49])
def test_batch_and_group_norm_of_half_precision_match(length, parameters):
    def run(x, weight):
        return F.batch_norm(x, None, None, weight, weight, True), F.group_norm(x, 2, weight, weight)

    x, weight = noise(3, 4, length, dtype=torch.bfloat16), noise(4, dtype=parameters)
    expected = [result.bfloat16() for result in run(x.float(), weight.float())]
    torch.testing.assert_close([result.cpu() for result in run(x.to("mydev"), weight.to("mydev"))], expected)


def test_a_constant_channel_normalises_to_zero(device):
    assert not F.batch_norm(torch.full((3, 2, 77), 1000.1, device=device), None, None, training=True).any()


def test_a_few_very_long_rows_are_layer_normalised():
    x, weight = noise(2, 1, 70_000), noise(70_000, seed=1)
    assert_matches_cpu(lambda x, w: torch.native_layer_norm(x, [70_000], w, w, 1e-5), x, weight, **CLOSE)


def test_batch_norm_refuses_parameters_of_another_size(device):
    x, short = torch.ones(2, 3, device=device), torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="should contain 3 elements not 2"):
        F.batch_norm(x, short, short)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_group_norm_matches(memory_format):
    x = noise(2, 6, 5, 4).to(memory_format=memory_format).requires_grad_()
    assert_matches_cpu(lambda x, w, b: F.group_norm(x, 3, w, b), x, leaf(6, seed=1), leaf(6, seed=2), **CLOSE)


def test_group_norm_of_a_large_channels_last_batch_matches():
    x = (noise(2, 60, 70, 64) + noise(60, 1, 1)).to(memory_format=torch.channels_last)
    assert_matches_cpu(lambda x, w: torch.native_group_norm(x, w, w, 2, 60, 70 * 64, 6, 1e-5), x, noise(60), **CLOSE)


@pytest.mark.parametrize(("dim", "sizes"), [(0, (4, 1, 1)), (2, (1, 1, 5))])
def test_weight_norm_matches(dim, sizes):
    assert_matches_cpu(lambda v, g: torch._weight_norm_interface(v, g, dim)[0], leaf(4, 3, 5), leaf(*sizes), **CLOSE)


@pytest.mark.parametrize(("mask_type", "sizes"), [(0, (5, 5)), (1, (2, 5)), (2, (2, 3, 5, 5))])
def test_masked_softmax_matches_for_each_type_of_mask(mask_type, sizes):
    x = noise(2, 3, 5, 5).requires_grad_(mask_type == 2)
    assert_matches_cpu(lambda x, mask: torch._masked_softmax(x, mask, 3, mask_type), x, noise(*sizes, dtype=torch.bool))


def test_the_batch_norm_schemas_of_exported_graphs_match():
    def run(x, weight, mean, variance):
        arguments = (x, weight, weight, mean, variance, 0.1, 1e-5)
        aten = torch.ops.aten
        return [aten._batch_norm_no_update(*arguments)[0], aten._native_batch_norm_legit_no_training(*arguments)[0]]

    assert_matches_cpu(run, leaf(3, 5, 7, 7), leaf(5, seed=1), noise(5), noise(5).abs() + 0.5, **CLOSE)
