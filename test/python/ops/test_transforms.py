"""Modules with fused kernels, under the transforms that must see through them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise
from torch import nn
from torch.autograd import forward_ad
from torch.export.passes import move_to_device_pass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

CLOSE = {"rtol": 1e-4, "atol": 1e-4, "check_device": False}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, x):
        return F.scaled_dot_product_attention(
            self.project(x)[None], x[None, :1], x[None, 1:], is_causal=True, enable_gqa=True
        )


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm, self.norm = nn.GRUCell(8, 8), nn.LSTMCell(8, 8), nn.RMSNorm(8)

    def forward(self, x):
        return self.norm(sum(self.lstm(self.gru(x[0], x[1]), (x[0], x[1]))))


def with_dual_numbers(module, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.cos()))).tangent


def second_derivative(function, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x).sin().sum(), x, create_graph=True)
    return gradient, torch.autograd.grad(gradient.square().sum(), x)[0]


def exported_to_the_cpu(module, x):
    program = torch.export.export(module, (x,)).run_decompositions()
    return move_to_device_pass(program, "cpu").module()(x.cpu())


TRANSFORMS = {
    "jvp": lambda module, x: torch.func.jvp(module, (x,), (x.cos(),)),
    "dual numbers": with_dual_numbers,
    "double backward": second_derivative,
    "export": exported_to_the_cpu,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("kind", [Attention, Cells])
def test_a_transform_gives_the_cpus_result(device, kind, transform):
    module, x = kind(), noise(2, 3, 8)
    actual = transform(copy.deepcopy(module).to(device), x.to(device))
    with sdpa_kernel(SDPBackend.MATH):
        torch.testing.assert_close(actual, transform(module, x), **CLOSE)


def test_per_sample_gradients_pass_through_attention(device):
    module, x = Attention(), noise(4, 2, 3, 8)
    gradients = torch.vmap(torch.func.grad(lambda sample: module(sample).sin().sum()))
    expected = gradients(x)
    module.to(device)
    torch.testing.assert_close(gradients(x.to(device)), expected, **CLOSE)


@pytest.mark.cuda_engine
def test_a_differentiable_backward_has_the_dropout_mask_of_the_fused_one(device):
    operands = [noise(1, heads, 19, 8, seed=seed).to(device).requires_grad_() for seed, heads in enumerate((4, 2, 2))]
    loss = F.scaled_dot_product_attention(*operands, dropout_p=0.4, enable_gqa=True).sin().sum()
    plain = torch.autograd.grad(loss, operands, create_graph=True)
    assert all(gradient.requires_grad for gradient in plain)
    torch.testing.assert_close(plain, torch.autograd.grad(loss, operands), **CLOSE)


def test_attention_exports_with_a_batch_size_that_depends_on_values(device):
    class Filtered(nn.Module):
        def forward(self, x):
            x = x[x[:, 0, 0, 0] > 0]
            return F.scaled_dot_product_attention(x, x, x)

    x = noise(6, 2, 3, 8)
    program = torch.export.export(Filtered(), (x.to(device),))
    torch.testing.assert_close(program.module()(x.to(device)), Filtered()(x), **CLOSE)


def test_the_flop_counter_counts_both_passes_of_attention(device):
    x = noise(1, 2, 8, 16).to(device).requires_grad_()
    with FlopCounterMode(display=False) as counter:
        F.scaled_dot_product_attention(x, x, x).sum().backward()
    assert counter.get_total_flops() == (2 + 5) * (2 * 2 * 8 * 8 * 16)


@pytest.mark.parametrize(
    "backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
)
@pytest.mark.parametrize("value_width", [8, 16])
def test_attention_runs_under_the_name_of_any_of_cudas_kernels(device, backend, value_width):
    operands = noise(1, 2, 9, 16), noise(1, 2, 9, 16, seed=1), noise(1, 2, 9, value_width)
    with sdpa_kernel(backend):
        actual = F.scaled_dot_product_attention(*(operand.to(device) for operand in operands))
    torch.testing.assert_close(actual, F.scaled_dot_product_attention(*operands), **CLOSE)


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_the_encoders_fast_path_runs_under_autocast(device, weights):
    model = nn.Sequential(nn.Linear(16, 16), nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)).eval()
    x = noise(2, 5, 16)
    with torch.no_grad():
        expected = model(x)
        with torch.autocast("mydev", dtype=torch.bfloat16):
            actual = model.to(device, weights)(x.to(device))
    torch.testing.assert_close(actual.float().cpu(), expected, rtol=5e-2, atol=5e-2)
