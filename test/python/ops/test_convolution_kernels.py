"""Convolutions on the CUDA engine, with both gradients. Small whole numbers make every sum exact."""

import random

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise, to_device
from products import matmul_precision, whole

pytestmark = pytest.mark.cuda_engine


def assert_convolution_is_exact(device, input, weight, transposed=False, **options):
    spatial = input.dim() - 2
    options = {"stride": [1], "padding": [0], "dilation": [1], "output_padding": [0], "groups": 1} | options
    options = {name: value if name == "groups" else (value * spatial)[:spatial] for name, value in options.items()}
    bias = whole(weight.size(1) * options["groups"] if transposed else weight.size(0), dtype=input.dtype, seed=3)

    def run(input, weight, bias):
        out = torch.convolution(input.requires_grad_(), weight.requires_grad_(), bias, transposed=transposed, **options)
        return out, *torch.autograd.grad(
            out, (input, weight), whole(*out.shape, dtype=out.dtype, seed=4).to(out.device)
        )

    expected = run(*(tensor.detach().double().contiguous() for tensor in (input, weight, bias)))
    actual = run(*(to_device(tensor, device) for tensor in (input, weight, bias)))
    for name, result, reference in zip(["output", "input gradient", "weight gradient"], actual, expected, strict=True):
        assert torch.equal(result.cpu(), reference.to(input.dtype)), (name, input.shape, weight.shape, options)


def in_random_layout(tensor, chance):
    layout = chance.choice(["contiguous", "channels last", "stepped"])
    if layout == "stepped":
        return torch.stack([tensor, tensor], -1)[..., 1]
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "channels last" else tensor


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_random_convolutions_and_their_gradients_are_exact(device, dtype, transposed, spatial):
    chance = random.Random(f"{dtype} {transposed} {spatial}")

    def each(*choices):
        return [chance.choice(choices) for _ in range(spatial)]

    for seed in range(12):
        groups, inputs, outputs = chance.choice([1, 1, 2, 5]), chance.choice([1, 3, 8]), chance.choice([1, 2, 8, 13])
        taps, stride, dilation = each(1, 2, 3), each(1, 1, 2, 3), each(1, 1, 2)
        sizes = [d * (t - 1) + chance.randint(3, 7 - spatial) for t, d in zip(taps, dilation, strict=True)]
        input = whole(chance.choice([1, 3]), groups * inputs, *sizes, dtype=dtype, seed=seed)
        filters = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
        assert_convolution_is_exact(
            device,
            in_random_layout(input, chance),
            in_random_layout(whole(*filters, *taps, dtype=dtype, seed=seed + 1), chance),
            transposed,
            stride=stride,
            padding=each(0, 1),
            dilation=dilation,
            output_padding=[chance.randrange(step) if transposed else 0 for step in stride],
            groups=groups,
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("input", "weight", "options"),
    [
        ((2, 3, 20, 20), (16, 3, 7, 7), {"stride": [2], "padding": [3]}),
        ((2, 40, 7, 7), (72, 40, 1, 1), {}),
        ((3, 12, 8, 8), (20, 12, 1, 1), {}),
        ((3, 44, 2, 2), (36, 44, 1, 1), {}),
        ((2, 24, 3, 3), (32, 12, 1, 1), {"groups": 2}),
        ((2, 16, 7, 6), (64, 8, 3, 2), {"padding": [1], "stride": [2, 1], "groups": 2}),
        ((2, 16, 8, 8), (24, 16, 1, 1), {"stride": [2]}),
        ((1, 72, 6, 6), (24, 72, 3, 3), {"padding": [1]}),
        ((3, 36, 20, 20), (36, 1, 3, 3), {"padding": [1], "groups": 36}),
        ((1, 8, 1, 1), (8, 8, 3, 3), {"padding": [4], "dilation": [4]}),
    ],
    ids=[
        "stem",
        "pointwise",
        "many pixels",
        "few pixels",
        "grouped pointwise",
        "whole tiles of outputs",
        "shortcut",
        "split",
        "depthwise",
        "mostly padding",
    ],
)
def test_the_layers_of_real_networks_are_exact(device, dtype, format, input, weight, options):
    operands = (whole(*shape, dtype=dtype, seed=len(shape) + shape[0]) for shape in (input, weight))
    assert_convolution_is_exact(device, *(tensor.contiguous(memory_format=format) for tensor in operands), **options)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.float32, "highest"), (torch.float32, "high"), (torch.float16, "highest")], ids=str
)
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("outputs", [120, 56])
def test_convolutions_with_large_tiles_are_exact(device, dtype, precision, format, outputs):
    input = whole(2, 8, 96, 96, dtype=dtype).contiguous(memory_format=format)
    weight = whole(outputs, 8, 1, 2, dtype=dtype, seed=1)
    with matmul_precision(precision):
        actual = F.conv2d(to_device(input, device), weight.to(device))
    assert torch.equal(actual.cpu(), F.conv2d(input.float(), weight.float()).to(dtype))


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("input_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_result_has_the_cpus_memory_format(convolve, input_format, weight_format):
    input, weight = noise(2, 4, 6, 6).to(memory_format=input_format), noise(4, 4, 3, 3).to(memory_format=weight_format)
    assert_matches_cpu(convolve, input, weight, check_stride=True, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: F.conv2d(x, w.double()), "should be the same"),
        (lambda x, w: F.conv2d(x, w, w[0, :, 0, 0].double()), "should be the same"),
        (lambda x, w: F.conv2d(x, w, dilation=3), "Kernel size can't be greater"),
        (lambda x, w: F.conv_transpose2d(x, w, output_padding=1), "output padding must be smaller"),
        (lambda x, w: F.conv_transpose2d(x, w, padding=4), "too small"),
    ],
)
def test_bad_convolutions_are_refused(device, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(noise(1, 2, 4, 4).to(device), noise(2, 2, 3, 3).to(device))


@pytest.mark.parametrize("dims", [4, 6, 9])
def test_gradients_over_too_many_dimensions_are_refused(device, dims):
    x, ones, zeros = torch.ones(8, 8, *[1] * dims, device=device), [1] * dims, [0] * dims
    with pytest.raises(RuntimeError, match=f"1 to 3 dimensions, not {dims}"):
        torch.ops.aten.convolution_backward(x, x, x, None, ones, zeros, ones, False, zeros, 1, [True, True, False])


@pytest.mark.parametrize(("precision", "cudnn"), [("highest", True), ("high", True), ("high", False)])
def test_tf32_needs_asking_for_and_cudnns_switch_can_refuse_it(device, monkeypatch, precision, cudnn):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", cudnn)
    image, weight = torch.full((1, 8, 6, 6), 1 + 2**-15, device=device), torch.ones(8, 8, 2, 2, device=device)
    with matmul_precision(precision):
        out = F.conv2d(image, weight)
    rounds = precision == "high" and cudnn and torch.mydev.get_device_capability() >= (8, 0)
    assert out.cpu().unique().tolist() == [32 if rounds else 32 + 2**-10]
