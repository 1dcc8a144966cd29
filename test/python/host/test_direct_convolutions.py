"""The direct kernels: depthwise, grouped and channels-last convolutions, and their gradients."""

import random

import pytest
import torch
import torch.nn.functional as F
from differential import check_sum_of_products, spoiled, wide

pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no kernels of ours"),
]

FORMATS = torch.contiguous_format, torch.channels_last
# Groups, channels and output channels of each, image, window, stride, padding, dilation.
CASES = [
    (5, 1, 1, (19, 135), (2, 4), (2, 2), (1, 3), (1, 1)),
    (37, 1, 1, (9, 35), (3, 3), (1, 1), (1, 1), (1, 1)),
    (24, 1, 1, (10, 33), (5, 5), (2, 2), (2, 2), (1, 1)),
    (1100, 1, 1, (7, 7), (7, 7), (1, 1), (3, 3), (1, 1)),
    (19, 1, 1, (1, 70), (1, 4), (1, 1), (0, 3), (1, 2)),
    (6, 4, 4, (9, 14), (3, 3), (1, 1), (1, 1), (1, 1)),
    (3, 20, 35, (8, 9), (3, 3), (2, 2), (1, 1), (1, 1)),
    (1, 100, 75, (5, 7), (3, 3), (1, 1), (2, 1), (2, 1)),
    (1, 400, 19, (7, 9), (1, 1), (2, 2), (0, 0), (1, 1)),
    (1, 70, 9, (1, 1), (1, 1), (1, 1), (0, 0), (1, 1)),
    (1, 9, 12, (41, 43), (1, 1), (1, 1), (0, 0), (1, 1)),
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def gradients(options, wanted):
    *window, groups = options
    return lambda *tensors: torch.ops.aten.convolution_backward(*tensors, None, *window, False, [0, 0], groups, wanted)


@pytest.mark.parametrize("values", [wide, lambda *sizes: spoiled(wide(*sizes))], ids=["wide", "spoiled"])
@pytest.mark.parametrize("layout", FORMATS, ids=["channels_first", "channels_last"])
@pytest.mark.parametrize("case", CASES)
def test_against_float64(case, layout, values):
    groups, channels, out_channels, sizes, window, *options = case
    options = (*options, groups)
    image = values(2, groups * channels, *sizes).contiguous(memory_format=layout)
    weight = values(groups * out_channels, channels, *window).contiguous(memory_format=layout)
    check_sum_of_products(F.conv2d, image, weight, values(len(weight)), *options)
    if groups > 1 and 1 < out_channels < 32:
        return  # ATen has these gradients.
    grad = values(*F.conv2d(image, weight, None, *options).shape).contiguous(memory_format=layout)
    check_sum_of_products(gradients(options, [True, False, False]), grad, image, weight.nan_to_num(0, 0, 0))
    check_sum_of_products(gradients(options, [False, True, False]), grad, image, weight)


def test_results_have_the_cpus_layout_for_any_mix_of_layouts():
    rng = random.Random(0)
    for groups, channels, out_channels, sizes, window, *options in CASES * 4:
        options = (*options, groups)

        def operand(*sizes):
            return torch.randn(sizes).to(memory_format=rng.choice(FORMATS))

        def run(grad, image, weight, options=options):
            return F.conv2d(image, weight, None, *options), *gradients(options, [True, True, False])(
                grad, image, weight
            )[:2]

        image, weight = operand(2, groups * channels, *sizes), operand(groups * out_channels, channels, *window)
        operands = operand(*F.conv2d(image, weight, None, *options).shape), image, weight
        for ours, cpu in zip(run(*(each.to("mydev") for each in operands)), run(*operands), strict=True):
            torch.testing.assert_close(ours.cpu(), cpu, rtol=1e-4, atol=1e-3)
            assert ours.squeeze().stride() == cpu.squeeze().stride()


def test_a_depthwise_weights_gradient_does_not_depend_on_the_number_of_threads():
    image, weight = torch.randn(3, 40, 30, 30, device="mydev"), torch.randn(40, 1, 3, 3, device="mydev")
    usual, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(gradients(([1, 1], [1, 1], [1, 1], 40), [False, True, False])(image, image, weight)[1])
    finally:
        torch.set_num_threads(usual)
    assert all(torch.equal(result, results[0]) for result in results)
