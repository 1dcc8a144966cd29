"""bitsandbytes' NF4 and FP4 on either engine. Only rows of a multiple of 32 (on the CUDA engine, of 8) have kernels."""

import copy

import bitsandbytes as bnb
import pytest
import torch
import torch.nn.functional as F


def quantized(shape, **options):
    """The packed weights and their state on mydev, and what bitsandbytes expands them to on the CPU."""
    packed, state = bnb.functional.quantize_4bit(torch.randn(shape), **options)
    weights = bnb.functional.dequantize_4bit(packed, state).view(shape)
    state.to("mydev")
    return packed.mydev(), state, weights


@pytest.mark.parametrize("shape", [(5, 96), (8, 12), (3, 7)])
@pytest.mark.parametrize(("quant_type", "storage"), [("nf4", torch.uint8), ("fp4", torch.bfloat16)])
def test_weights_expand_as_on_the_cpu(shape, quant_type, storage):
    packed, state, weights = quantized(shape, quant_type=quant_type, quant_storage=storage)
    torch.testing.assert_close(bnb.functional.dequantize_4bit(packed, state).cpu(), weights, rtol=2e-7, atol=0)


@pytest.mark.parametrize("depth", [96, 50])
@pytest.mark.parametrize("nested", [False, True])
def test_products_and_their_gradients(depth, nested):
    packed, state, weights = quantized((7, depth), quant_type="nf4", compress_statistics=nested)
    x, bias = torch.randn(2, 3, depth), torch.randn(7)
    on_device = x.mydev().requires_grad_()
    result = bnb.matmul_4bit(on_device, packed, state, bias=bias.mydev())
    torch.testing.assert_close(result.cpu(), F.linear(x, weights, bias))
    result.sum().backward()
    torch.testing.assert_close(on_device.grad.cpu(), weights.sum(0).expand_as(x))
    row = bnb.functional.gemv_4bit(x[:1, :1].mydev(), packed.t(), state=state)
    torch.testing.assert_close(row.cpu(), F.linear(x[:1, :1], weights))


@pytest.mark.parametrize(
    ("rows", "nested", "dtype"), [(1, True, torch.float32), (40, False, torch.bfloat16), (40, True, torch.float32)]
)
def test_a_product_makes_no_expanded_copy(rows, nested, dtype):
    packed, state, weights = quantized((70, 288), quant_type="nf4", compress_statistics=nested)
    x = torch.randn(rows, 288).to(dtype)
    on_device = x.mydev()
    bnb.matmul_4bit(on_device, packed, state)
    torch.mydev.reset_peak_memory_stats()
    result = bnb.matmul_4bit(on_device, packed, state)
    assert torch.mydev.max_memory_allocated() - torch.mydev.memory_allocated() < 2 * weights.numel()
    exact = F.linear(x.double(), weights.double())
    bound = torch.finfo(dtype).eps * F.linear(x.double().abs(), weights.double().abs())
    assert ((result.cpu() - exact).abs() <= (2 if dtype == torch.float32 else 0.5) * bound).all()


def test_a_graph_replays_a_product():
    packed, state, weights = quantized((7, 64), quant_type="nf4", compress_statistics=True)
    x, graph = torch.zeros(1, 64, device="mydev"), torch.mydev.Graph()
    bnb.matmul_4bit(x, packed, state)
    with torch.mydev.graph(graph):
        result = bnb.matmul_4bit(x, packed, state)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result.cpu(), F.linear(x.cpu(), weights))


def test_a_tensor_of_the_wrong_size_is_named():
    packed, state, _ = quantized((8, 64), quant_type="nf4", compress_statistics=True)
    x = torch.ones(1, 64, device="mydev")
    with pytest.raises(RuntimeError, match="'packed' must have 256 elements"):
        bnb.matmul_4bit(x, packed[:-1], state)
    with pytest.raises(RuntimeError, match="same last size"):
        bnb.matmul_4bit(x[:, :32], packed, state)
    with pytest.raises(RuntimeError, match=r"'bias' must have shape \[8\]"):
        bnb.matmul_4bit(x, packed, state, bias=x[0])
    short = copy.copy(state)
    short.absmax = state.absmax[:-1]
    with pytest.raises(RuntimeError, match="'absmax_8bit' must have 8 elements"):
        bnb.matmul_4bit(x, packed, short)
    with pytest.raises(RuntimeError, match="'absmax' must have 8 elements"):
        torch.ops.bitsandbytes.dequantize_4bit(packed, x[0, :7], 64, "nf4", [8, 64], torch.float32)
