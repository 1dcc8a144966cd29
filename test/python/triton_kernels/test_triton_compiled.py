"""Triton's kernels inside torch.compile."""

import sys

import pytest
import torch
from compiled import counted, fresh_dynamo  # noqa: F401
from sample_kernels import copy_tile_kernel, scale, scale_kernel, tl, triton
from torch._dynamo.utils import counters
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.cuda_engine


@torch.library.triton_op("triton_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(scale_kernel)[(triton.cdiv(x.numel(), 64),)](x, out, 3.0, x.numel(), BLOCK=64)
    return out


triple.register_autograd(lambda ctx, grad: triple(grad.contiguous()))


@triton.jit
def twice(value):
    return 2 * value


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 128}, num_warps=2)], [], restore_value=["x"])
@triton.jit
def update_kernel(x, absent, count, floor, TYPE: tl.constexpr, MODE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MODE == "it's on":
        tl.store(x + at, tl.maximum(twice(tl.load(x + at, mask=at < count).to(TYPE)), floor) + 1, mask=at < count)


def update(x):
    grid = lambda chosen: (triton.cdiv(len(x), chosen["BLOCK"]),)  # noqa: E731
    update_kernel[grid](x, None, len(x), -torch.inf, tl.int32, "it's on")
    return x + 1


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_kernel_is_traced_between_other_ops_at_any_size(backend, device):
    compiled = torch.compile(lambda x: scale(x + 1)[1:] - 1, backend=backend, fullgraph=True, dynamic=True)
    for size in 10, 100:
        assert compiled(torch.arange(size * 1.0).to(device)).tolist() == list(range(3, 2 * size, 2))


def test_a_triton_op_has_its_gradient(device):
    for function in triple, torch.compile(lambda x: triple(x), fullgraph=True):
        x = torch.arange(100.0).to(device).requires_grad_()
        function(x).square().sum().backward()
        assert x.grad.tolist() == list(range(0, 1800, 18))


def test_an_autotuned_kernel_updates_its_argument_once_even_from_cached_code_alone(device, monkeypatch):
    for is_from_cache in False, True:
        if is_from_cache:
            torch.compiler.reset()
            torch._inductor.codecache.PyCodeCache.cache_clear()
            counters.clear()
            monkeypatch.setattr(sys.modules["triton.runtime.jit"], "_triton_jit_function_registry", {}, raising=False)
        x = torch.arange(100.0).to(device) + 0.5
        assert torch.compile(update, fullgraph=True)(x).tolist() == list(range(2, 202, 2))
        assert x.tolist() == list(range(1, 201, 2))
    assert counters["inductor"]["fxgraph_cache_hit"] == 1


@triton.jit
def square_less_kernel(x):
    tl.store(x, tl.load(x) * tl.load(x) - tl.load(x + 1))


@pytest.mark.parametrize(("fuses", "result"), [(True, 2**-24), (False, 0)])
def test_a_launch_keeps_its_options(fuses, result, device):
    @torch.compile(fullgraph=True)
    def square_less(x):
        square_less_kernel[(1,)](x, num_warps=1, enable_fp_fusion=fuses)
        return x[0]

    assert square_less(torch.tensor([1 + 2**-12, 1 + 2**-11], device=device)).item() == result


def test_tensor_descriptors_are_traced(device):
    @torch.compile(fullgraph=True)
    def copy_tile(source):
        target = source.new_empty(16, 32)
        copy_tile_kernel[(1,)](
            TensorDescriptor.from_tensor(source, [16, 32]), TensorDescriptor.from_tensor(target, [16, 32])
        )
        return target

    source = torch.arange(24.0 * 48).view(24, 48)
    assert torch.equal(copy_tile(source.to(device)).cpu(), source[8:, 16:] + 1)


@pytest.mark.devices(2)
def test_compiled_code_launches_on_the_device_of_its_tensors():
    assert torch.compile(scale, fullgraph=True)(torch.ones(100, device="mydev:1")).tolist() == [2] * 100


@pytest.mark.simulator
def test_reduce_overhead_replays_the_kernel(device):
    compiled = torch.compile(scale, mode="reduce-overhead", fullgraph=True)
    for value in range(3):
        with counted() as counts:
            assert compiled(torch.full((100,), float(value), device=device)).tolist() == [2 * value] * 100
    assert counts["graph_launches"] == 1


def test_aotinductor_refuses_by_name(device, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return triple(x)

    program = torch.export.export(Model(), (torch.ones(100, device=device),))
    with pytest.raises(Exception, match="AOTInductor cannot package the Triton kernel scale_kernel"):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
