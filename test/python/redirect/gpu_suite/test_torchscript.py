"""Scripted code sees the GPU that eager code sees."""

import io

import pytest
import torch

# PyTorch 2.16 has only the private names.
from torch.jit._script import script
from torch.jit._serialization import load, save


def where(x: torch.Tensor):
    y = (2 * x).relu()
    return y.is_cuda, y.device.type, x.cpu().is_cuda, x.cpu().device.type, x.cpu().cuda().is_cuda


def mixed(x: torch.Tensor):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        product = x @ x
        weights = product.softmax(0)
    return product, weights, x @ x


def asks(x: torch.Tensor):
    return x @ x, torch.is_autocast_enabled()


@pytest.mark.parametrize("requires_grad", [False, True])
def test_scripted_and_loaded_code_sees_cuda_also_once_optimised(requires_grad):
    x = torch.ones(2, device="cuda", requires_grad=requires_grad)
    save(scripted := script(where), file := io.BytesIO())
    for function in (scripted, load(io.BytesIO(file.getvalue()))):
        assert [function(x) for _ in range(4)] == [(True, "cuda", False, "cpu", True)] * 4


def test_a_scripted_autocast_region_casts_as_an_eager_one():
    x = torch.randn(4, 4, device="cuda", requires_grad=True)
    actual, expected = script(mixed)(x), mixed(x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual[0].sum(), x), torch.autograd.grad(expected[0].sum(), x))


def test_scripted_code_follows_its_callers_autocast():
    scripted, x = script(asks), torch.ones(2, 2, device="cuda")
    for enabled, dtype in [(True, torch.float16), (False, torch.float32)] * 2:
        with torch.autocast("cuda", enabled=enabled):
            product, answer = scripted(x)
        assert (product.dtype, answer) == (dtype, enabled)
