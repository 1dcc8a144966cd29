"""Fake quantisation gives the CPU's bits, also for values that lie between two levels."""

import copy

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise
from torch.ao import quantization

pytestmark = [pytest.mark.cuda_engine, pytest.mark.filterwarnings("ignore:.*(reduce_range|torch.ao.quantization)")]

EXACT = {"rtol": 0, "atol": 0}
SCALES = torch.tensor([0.1, 0.25, 0.037, 3.3])
ZERO_POINTS = torch.tensor([3, -1, 0, 10], dtype=torch.int32)


def between_levels(dtype=torch.float32):
    """For each scale, the halfway points from beyond one end of the range to beyond the other, and their neighbours."""
    halves = (torch.arange(-40, 40) / 2 * SCALES[:, None]).to(dtype)
    return torch.cat([halves, halves.nextafter(halves + 1), halves.nextafter(halves - 1)], 1).requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_each_form_rounds_as_the_cpu(dtype):
    def quantize(x, scales, zero_points):
        return [
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 15),
            torch.fake_quantize_per_tensor_affine(x.t(), scales[2], zero_points[1], -8, 15),
            torch.fake_quantize_per_channel_affine(x, scales, zero_points, 0, -8, 15),
            torch.fake_quantize_per_channel_affine(x.t(), scales, zero_points.float(), 1, -8, 15),
        ]

    for form in range(4):
        arguments = between_levels(dtype), SCALES, ZERO_POINTS
        assert_matches_cpu(lambda *tensors, form=form: quantize(*tensors)[form], *arguments, **EXACT)


def test_infinities_saturate(device):
    x = torch.tensor([torch.inf, -torch.inf, 1e30], device=device)
    assert torch.fake_quantize_per_tensor_affine(x, 0.5, 0, -8, 7).tolist() == [3.5, -4, 3.5]


def test_learnable_scales_and_zero_points_get_the_cpus_gradients():
    def per_tensor(x, scales, zero_points):
        return torch._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zero_points[:1], -8, 15, 0.5)

    def per_channel(x, scales, zero_points):
        return torch._fake_quantize_learnable_per_channel_affine(x, scales, zero_points, 0, -8, 15, 0.5)

    for quantize in (per_tensor, per_channel):
        learned = SCALES.clone().requires_grad_(), (ZERO_POINTS + 0.3).requires_grad_()
        assert_matches_cpu(quantize, between_levels(), *learned, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("least", "most"), [(0, 255), (-128, 127), (-7, 7)])
def test_the_fused_observer_chooses_the_cpus_scales_and_zero_points(least, most, symmetric):
    def observe(batches):
        on = batches.new_ones(1, dtype=torch.int64)
        state = [batches.new_empty(0), batches.new_empty(0), batches.new_ones(1), on.int()]
        results = [
            torch._fused_moving_avg_obs_fq_helper(x.t(), on, on, *state, 0.1, least, most, 0, True, symmetric)
            for x in batches
        ]
        return [*map(tuple, results), state]

    # Channels of all sizes, some of one sign, one of zeros, and some whose range is centred.
    batches = noise(3, 5, 200) * torch.logspace(-7, 3, 200)
    batches[..., ::5].abs_()
    batches[..., 1::5].abs_().neg_()
    batches[:, :, 2::5] = torch.tensor([-1, 1, 0, 0, 0])[:, None] * batches[:, :1, 2::5]
    batches[..., 7] = 0
    assert_matches_cpu(observe, batches, **EXACT)


@pytest.mark.parametrize("kind", [quantization.FakeQuantize, quantization.FusedMovingAvgObsFakeQuantize])
def test_a_module_follows_its_switches(kind):
    template = kind()

    def run(batches):
        module, results = copy.deepcopy(template).to(batches.device), []
        for x, (observes, quantizes) in zip(batches, [(1, 0), (1, 1), (0, 1), (0, 0)], strict=True):
            module.enable_observer(observes)
            module.enable_fake_quant(quantizes)
            results += [module(x), module.scale.clone(), module.zero_point.clone()]
        return results

    assert_matches_cpu(run, noise(4, 6, 8).requires_grad_())


def test_an_observer_with_too_few_channels_is_refused(device):
    on, state = torch.ones(1, dtype=torch.int64, device=device), torch.ones(3, 2, device=device)
    with pytest.raises(RuntimeError, match="'running_min' to have 4 elements"):
        torch.fused_moving_avg_obs_fake_quant(noise(4, 3).to(device), on, on, *state, on.int(), 0.1, 0, 255, 0, True)
