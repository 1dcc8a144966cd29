"""Counts in the SASS of the tensor-core kernels. These are not times."""

import itertools

import pytest
import torch
from sass import Sass
from torch_mydev import kernels

pytestmark = pytest.mark.simulator

ATTENTION = '#include "csrc/cuda/attention/packed_attention.cuh"\n'
GEMM = '#include "csrc/cuda/conv/convolution.cuh"\n'
PACKED = "".join(
    f'#include "csrc/cuda/{name}.cuh"\n' for name in ("quant/packed_gemm", "quant/packed_gemv", "gemm/gemv")
)


@pytest.fixture(autouse=True)
def _nvrtc_is_open():
    torch.mydev.init()


@pytest.mark.parametrize(
    ("kernel", "products", "most"),
    [
        ("attention<BFloat16,128,128,64,true>", 256, 5),
        ("attention_backward<BFloat16,128,128,32,true,kRows>", 192, 5.5),
        ("attention_backward<BFloat16,128,64,64,true,kKeys>", 256, 5.5),
    ],
)
def test_attention_spends_few_instructions_on_each_product(kernel, products, most):
    code = Sass(ATTENTION, kernel, 90)
    turn = code.loop_turn("HMMA", "LDGSTS")
    print(kernel, turn.total(), turn)
    assert turn["HMMA"] == products and turn["LDGSTS"] >= 8
    assert turn.total() <= most * products
    assert "STL" not in code.opcodes


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("dtype", "source"), [("Half", "Image"), ("BFloat16", "Matrix"), ("float", "Matrix")])
def test_products_and_convolutions_are_on_tensor_cores(architecture, dtype, source):
    sources = f"{source}Source<{dtype},kAlongDepth>,MatrixSource<{dtype},kAlongDepth>"
    turn = Sass(GEMM, f"gemm<MmaLoop<{dtype},128,128,4>,{sources}>", architecture).loop_turn("HMMA", "LDGSTS")
    assert (turn["HMMA"], turn["LDGSTS"], turn["LDSM"]) == (64, 8, 16)


def test_the_common_epilogue_of_a_gemm_takes_under_four_instructions_for_each_output():
    source = "MatrixSource<BFloat16,kAlongDepth>"
    half_tile = Sass(GEMM, f"gemm<MmaLoop<BFloat16,128,128,4>,{source},{source}>", 90).loop_turn("F2FP", "STG")
    print(half_tile.total(), half_tile)
    outputs = 128 * 128 // 2 // 128
    assert half_tile["STG"] == outputs // 8 and half_tile["BRA"] <= 3
    assert half_tile.total() <= 4 * outputs


def attention_kernels():
    """All that the launcher chooses on these cards for bfloat16, float16's largest, and three widths of float32."""
    for width in (32, 64, 80, 96, 128, 192, 256):
        forward, streamed = (64 if width <= 128 else 32), (64 if width <= 64 else 32 if width <= 128 else 16)
        for head in ("", ",PackedHead<BFloat16>") if width in (64, 128, 256) else ("",):
            yield f"attention<BFloat16,{width},64,{forward},true{head}>"
            yield f"attention<BFloat16,{width},16,{streamed},true{head}>"
            yield f"attention_backward<BFloat16,{width},64,{streamed},true,kRows{head}>"
            yield f"attention_backward<BFloat16,{width},64,{streamed},true,kKeys{head}>"
        if width <= 128:
            yield f"attention<BFloat16,{width},128,64,true>"
            yield f"attention_backward<BFloat16,{width},128,32,true,kRows>"
            yield f"attention_backward<BFloat16,{width},{'128,32' if width <= 64 else '64,64'},true,kKeys>"
    yield "attention<Half,128,128,64,true>"
    yield from (f"attention_backward<Half,128,{rest}>" for rest in ("128,32,true,kRows", "64,64,true,kKeys"))
    yield from ("attention<BFloat16,128,64,32,true>", "attention<BFloat16,256,64,16,true>")
    for (width, forward, streamed), tf32 in itertools.product(
        [(64, 32, 32), (128, 32, 16), (256, 16, 16)], ["false", "true"]
    ):
        yield f"attention<float,{width},64,{forward},{tf32}>"
        yield f"attention<float,{width},16,{streamed},{tf32}>"
        yield from (f"attention_backward<float,{width},64,{streamed},{tf32},{axis}>" for axis in ("kRows", "kKeys"))


def gemm_kernels(stages):
    along, across = "kAlongDepth", "kAcrossLines"
    pairs = [
        (("Matrix", along), ("Matrix", along)),
        (("Matrix", across), ("Matrix", across)),
        (("Image", along), ("Matrix", along)),
        (("Image", along), ("Filter", across)),
        (("Matrix", along), ("Image", along)),
        (("Matrix", across), ("Image", across)),
    ]
    loops = [("Mma", "BFloat16", f",{stages}"), ("Mma", "float", f",{stages}"), ("Simt", "float", "")]
    for tile, (loop, dtype, rest), pair in itertools.product(["128,128", "128,64", "64,64"], loops, pairs):
        sources = ",".join(f"{source}Source<{dtype},{direction}>" for source, direction in pair)
        yield f"gemm<{loop}Loop<{dtype},{tile}{rest}>,{sources}>"


def packed_and_thin_kernels(stages):
    formats = ["Q4_0,32,18,2,1", "Q4_K,256,144,16,1", "Q5_K,256,176,16,1", "Q6_K,256,210,2,1"]
    for format in (*formats, "Unscaled<Float8E4M3>,8,8,8,1", "Int4Tiles,128,64,16,8"):
        sources = f"MatrixSource<BFloat16,kAlongDepth>,PackedSource<BFloat16,PackedFormat<{format}>>"
        yield f"packed_gemv<BFloat16,PackedFormat<{format}>>"
        yield from (f"gemm<MmaLoop<BFloat16,{tile},{stages}>,{sources}>" for tile in ("128,128", "64,128"))
    yield from (f"gemv<{dtype},{way}>" for dtype in ("BFloat16", "float") for way in ("kAlongDepth", "kAcrossLines"))


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "stages"), [(80, 4), (89, 3), (90, 4)])
@pytest.mark.parametrize("family", ["attention", "gemm", "packed"])
def test_no_tile_spills(family, architecture, stages):
    prelude, variants = {
        "attention": (ATTENTION, attention_kernels()),
        "gemm": (GEMM, gemm_kernels(stages)),
        "packed": (PACKED, packed_and_thin_kernels(stages)),
    }[family]
    logs = {kernel: kernels.compiler_log(prelude, kernel, architecture) for kernel in variants}
    assert [kernel for kernel, log in logs.items() if " 0 bytes spill stores" not in log] == []
