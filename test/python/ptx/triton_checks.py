"""Layouts and pipelines as Triton's compiler sees them, so that a misreading of the manual cannot cancel out."""

import re

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture(autouse=True)
def scratch():
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="mydev"))


def integers(*shape, dtype=torch.float32):
    """Small enough that every format holds them, and their products' sums, exactly."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_uses(compiled, pattern):
    assert re.search(pattern, compiled.asm["ptx"]), pattern


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@triton.jit
def tile(pointer, rows: tl.constexpr, columns: tl.constexpr, row_stride, column_stride):
    return pointer + tl.arange(0, rows)[:, None] * row_stride + tl.arange(0, columns)[None, :] * column_stride


@triton.jit
def product(a, b, c, a0, a1, b0, b1, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, DOUBLES: tl.constexpr):
    total = tl.zeros((M, N), c.dtype.element_ty)
    for k in range(0, depth, K):
        left = tl.load(tile(a + k * a1, M, K, a0, a1))
        if DOUBLES:
            left += left
        total = tl.dot(left, tl.load(tile(b + k * b0, K, N, b0, b1)), total, out_dtype=c.dtype.element_ty)
    tl.store(tile(c, M, N, N, 1), total)


def multiply(left, right, result, shape, *, majors="kk", doubles=False, **options):
    m, n, k = shape
    a, b = integers(m, 4 * k, dtype=left), integers(4 * k, n + 1, dtype=right)[:, :n]
    on_a = a.to("mydev") if majors[0] == "k" else a.T.contiguous().to("mydev").T
    on_b = b.T.contiguous().to("mydev").T if majors[1] == "k" else b.contiguous().to("mydev")
    c = torch.empty(m, n, dtype=result, device="mydev")
    compiled = product[(1,)](on_a, on_b, c, *on_a.stride(), *on_b.stride(), 4 * k, m, n, k, doubles, **options)
    assert torch.equal(c.cpu().double(), a.double() @ b.double() * (2 if doubles else 1))
    return compiled


@pytest.mark.parametrize(
    ("left", "right", "result", "instruction"),
    [
        (torch.float64, torch.float64, torch.float64, r"mma\S*k\d+.row.col.f64"),
        (E4M3, E5M2, torch.float32, "m16n8k32.row.col.f32.e4m3.e5m2"),
        slow(E5M2, E4M3, torch.float16, "m16n8k32.row.col.f16.e5m2.e4m3"),
    ],
)
def test_mma(left, right, result, instruction):
    assert_uses(
        multiply(left, right, result, (32, 16, 32), arch="sm80" if left == torch.float64 else "sm89"), instruction
    )


@pytest.mark.parametrize(
    ("left", "right", "result", "instruction"),
    [
        (torch.bfloat16, torch.bfloat16, torch.float32, "k16.f32.bf16.bf16"),
        slow(torch.float16, torch.float16, torch.float16, "k16.f16.f16.f16"),
        (torch.float32, torch.float32, torch.float32, "k8.f32.tf32.tf32"),
        slow(E4M3, E5M2, torch.float32, "k32.f32.e4m3.e5m2"),
        (torch.int8, torch.int8, torch.int32, "k32.s32.s8.s8"),
    ],
)
def test_wgmma_in_each_type(left, right, result, instruction):
    assert_uses(multiply(left, right, result, (64, 32, 32)), r"wgmma.mma_async\S*" + instruction)


@pytest.mark.parametrize(
    ("shape", "majors"),
    [
        ((64, 16, 16), "mn"),
        ((64, 128, 64), "kn"),
        slow((64, 32, 32), "kn"),
        slow((128, 16, 128), "mk"),
        slow((64, 256, 16), "kn"),
    ],
)
def test_wgmma_in_each_swizzle_and_order(shape, majors):
    assert_uses(multiply(torch.float16, torch.float16, torch.float32, shape, majors=majors), "wgmma.mma_async")


def test_wgmma_takes_a_from_registers_in_two_warpgroups():
    compiled = multiply(torch.float16, torch.float16, torch.float32, (128, 32, 32), doubles=True, num_warps=8)
    assert_uses(compiled, r"wgmma.mma_async.*\}, \{")


@triton.jit
def tiled_product(a, b, c, m, n, depth, SPECIALIZED: tl.constexpr, M: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, depth], [depth, 1], [M, 32])
    right = tl.make_tensor_descriptor(b, [depth, n], [n, 1], [32, 64])
    total = tl.zeros((M, 64), tl.float32)
    for k in tl.range(0, depth, 32, warp_specialize=SPECIALIZED):
        total = tl.dot(left.load([tl.program_id(0) * M, k]), right.load([k, 0]), total)
    tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, 64]).store([tl.program_id(0) * M, 0], total)


@pytest.mark.parametrize(
    ("rows", "options", "instruction"),
    [
        (64, {"SPECIALIZED": False}, "tensormap.replace"),
        (128, {"SPECIALIZED": True}, "setmaxnreg"),
        (128, {"SPECIALIZED": False, "num_ctas": 2}, "cluster"),
    ],
)
def test_a_pipeline_of_tensor_copies_clips_at_the_edges(rows, options, instruction):
    a, b = integers(150, 200, dtype=torch.float16), integers(200, 56, dtype=torch.float16)
    c = torch.full((151, 56), 7.0, device="mydev")
    compiled = tiled_product[(triton.cdiv(150, rows),)](
        a.to("mydev"), b.to("mydev"), c, 150, 56, 200, M=rows, **options
    )
    assert torch.equal(c.cpu(), torch.cat([a.float() @ b.float(), torch.full((1, 56), 7.0)]))
    assert_uses(compiled, instruction)


@triton.jit
def load_box(source, out):
    tl.store(tile(out, 8, 16, 16, 1), source.load([1, -1, 8]).reshape(8, 16))


@pytest.mark.parametrize(("dtype", "padding"), [(torch.bfloat16, "nan"), slow(torch.int64, "zero")])
def test_a_box_outside_a_host_tensor_map_is_padded(dtype, padding):
    x = integers(2, 5, 16, dtype=dtype)
    out = torch.empty(2, 4, 16, dtype=dtype, device="mydev")
    load_box[(1,)](TensorDescriptor.from_tensor(x.to("mydev"), [2, 4, 16], padding=padding), out)
    expected = torch.full_like(out, torch.nan if padding == "nan" else 0, device="cpu")
    expected[0, 1:, :8] = x[1, :3, 8:]
    torch.testing.assert_close(out.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@triton.jit
def reduce_tiles(target, source, ADDS: tl.constexpr):
    values = tl.load(tile(source + tl.program_id(0) * 256, 8, 32, 32, 1))
    if ADDS:
        target.atomic_add([0, 0], values)
    else:
        target.atomic_min([0, 0], values)


@pytest.mark.parametrize(
    ("dtype", "adds"),
    [(torch.float32, True), (torch.int32, False), slow(torch.bfloat16, True), slow(torch.half, False)],
)
def test_blocks_reduce_into_one_tile(dtype, adds):
    x = integers(4, 8, 32, dtype=dtype)
    out = x[3].to("mydev")
    assert_uses(reduce_tiles[(3,)](TensorDescriptor.from_tensor(out, [8, 32]), x.to("mydev"), adds), "cp.reduce.async")
    assert torch.equal(out.cpu(), x.sum(0, dtype=dtype) if adds else x.amin(0))
