"""The host engine's products with packed weights, against float64 products of each library's own dequantisation."""

import functools

import bitsandbytes as bnb
import gguf
import pytest
import torch
import torch.nn.functional as F
from differential import EPSILON, assert_within, between_guards, run_our_kernel, spoiled, wide

pytestmark = pytest.mark.host_engine
CAPABILITY = torch.backends.cpu.get_cpu_capability()
own_kernels = pytest.mark.skipif(CAPABILITY not in ("AVX2", "AVX512"), reason="we have no kernels for this processor")

ops = torch.ops.mydev
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
# Where a block has its float16 numbers, and how many activations share a scale and its integers' limit.
FORMATS = {
    "Q8_0": ([0], 32, 32767),
    "Q4_0": ([0], 32, 127),
    "Q4_1": ([0, 2], 32, 127),
    "Q5_0": ([0], 32, 127),
    "Q5_1": ([0, 2], 32, 127),
    "Q4_K": ([0, 2], 32, 127),
    "Q5_K": ([0, 2], 32, 127),
    "Q6_K": ([208], 16, 127),
}
# Rows, outputs and least depth: each pass of the GEMV, ragged tiles, and several blocks of depth and bands of rows.
SHAPES = [(1, 1, 32), (1, 77, 576), (3, 19, 288), (8, 35, 800), (9, 17, 96), (25, 131, 2336), (770, 5, 64)]


def random_blocks(name, outputs, least_depth):
    """Any bytes, but for finite scales, of which some are subnormal. And the weights that they stand for."""
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = torch.randint(256, (outputs, -(-least_depth // elements), size), dtype=torch.uint8)
    for field in FORMATS[name][0]:
        blocks[..., field + 1] &= 0x9F
    blocks = blocks.flatten(1)
    return blocks, torch.from_numpy(gguf.dequantize(blocks.numpy(), kind))


def exact_activations(name, rows, depth):
    """Rounding to the format's integers leaves these as they are."""
    _, group, limit = FORMATS[name]
    integers = torch.randint(-limit, limit + 1, (rows, depth // group, group))
    integers[..., 5] = limit
    scales = 2.0 ** torch.randint(-12, -6, (rows, depth // group, 1)) * (torch.rand(rows, depth // group, 1) > 0.1)
    return (integers * scales).flatten(1)


def assert_product(ours, x, weights, bias=None, slack=0):
    """Within float32's error in the sum, one rounding of the result, and `slack`."""
    x, weights = x.double(), weights.double()
    bias = torch.zeros(len(weights), dtype=torch.double) if bias is None else bias.double()
    exact = F.linear(x, weights, bias)
    magnitude = F.linear(x.nan_to_num(0, 0, 0).abs(), weights.abs(), bias.abs())
    info = torch.finfo(ours.dtype)
    bound = 16 * EPSILON * magnitude + info.eps / 2 * (exact.abs() + info.tiny) + slack
    assert_within(ours, exact, bound / EPSILON, roundings=1)


def test_every_format_is_tested():
    assert list(FORMATS) == ops._block_formats()


@pytest.mark.parametrize("name", FORMATS)
def test_blocks_expand_exactly_as_in_the_gguf_package(name):
    blocks, weights = random_blocks(name, 6, 2336)
    [ours] = run_our_kernel(ops.dequantize_blocks, blocks.unflatten(0, (2, 3)), name, torch.float32)
    assert ours.equal(weights.unflatten(0, (2, 3)))
    for dtype in DTYPES[1:]:
        assert ops.dequantize_blocks(blocks.mydev(), name, dtype).cpu().equal(weights.to(dtype))


def guarded(function, *arguments):
    """The result on the CPU, from our kernel, of operands that lie between NaNs."""
    before = ops._host_kernel_calls()
    placed = [between_guards(x)[0] if torch.is_tensor(x) else x for x in arguments]
    result = function(*placed)
    assert ops._host_kernel_calls() > before, "ATen ran, not our kernel"
    return result.cpu()


@pytest.mark.parametrize("name", FORMATS)
def test_block_products_are_exact_but_for_rounding_the_activations(name):
    for rows, outputs, depth in SHAPES:
        blocks, weights = random_blocks(name, outputs, depth)
        x, bias = exact_activations(name, rows, weights.size(1)), torch.randn(outputs)
        assert_product(guarded(ops.block_linear, x, blocks, name, bias), x, weights, bias)


@own_kernels
@pytest.mark.parametrize("rows", [7, 13])
def test_block_products_write_nothing_beside_their_result(rows):
    blocks, weights = random_blocks("Q4_0", 19, 96)
    x = exact_activations("Q4_0", rows, 96)
    assert_product(*run_our_kernel(ops.block_linear, x, blocks, "Q4_0"), x, weights)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMATS)
def test_activations_round_to_the_nearest_integer_of_their_group(name, dtype):
    _, group, limit = FORMATS[name]
    blocks, weights = random_blocks(name, 21, 256)
    for rows in 1, 6:
        x = torch.randn(256, 2, rows).permute(2, 1, 0).to(dtype)
        half_step = x.double().unflatten(-1, (-1, group)).abs().amax(-1).repeat_interleave(group, -1) / limit / 2
        ours = guarded(ops.block_linear, x, blocks, name)
        assert ours.dtype == dtype
        assert_product(ours, x, weights, slack=F.linear(half_step, weights.double().abs()))


@pytest.mark.parametrize("rows", [6, 13])
@pytest.mark.parametrize("name", FORMATS)
@own_kernels
def test_an_infinity_or_nan_spoils_only_its_own_row(name, rows):
    blocks, weights = random_blocks(name, 9, 288)
    x = exact_activations(name, rows, weights.size(1))
    x[0, 0], x[1, -1], x[2, 40], x[3] = torch.inf, -torch.inf, torch.nan, 0
    ours = guarded(ops.block_linear, x, blocks, name)
    assert ours[:3].isnan().all()
    assert_product(ours[3:], x[3:], weights)


def test_block_products_of_empty_operands():
    blocks = random_blocks("Q4_0", 3, 32)[0].mydev()
    x, bias = torch.ones(2, 32, device="mydev"), torch.arange(3.0, device="mydev")
    assert ops.block_linear(x[:0], blocks, "Q4_0").shape == (0, 3)
    assert ops.block_linear(x, blocks[:0], "Q4_0").shape == (2, 0)
    assert ops.block_linear(x[:, :0], blocks[:, :0], "Q4_0", bias).tolist() == [[0, 1, 2]] * 2
    assert ops.dequantize_blocks(blocks[:, :0], "Q4_0", torch.half).shape == (3, 0)


def test_blocks_whose_storage_has_shrunk_are_refused():
    blocks = random_blocks("Q8_0", 64, 64)[0].mydev()
    blocks.untyped_storage().resize_(34)
    with pytest.raises(RuntimeError, match=r"block_linear.*storage"):
        ops.block_linear(torch.ones(64, device="mydev"), blocks, "Q8_0")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "outputs", "depth"), [(1, 1, 1), (1, 77, 576), (7, 19, 45), (23, 35, 801)])
@own_kernels
def test_int8_products_keep_the_activations_precision(rows, outputs, depth, dtype):
    weight = torch.randint(-128, 128, (outputs, depth), dtype=torch.int8)
    scales = (torch.rand(outputs) / 100 + 0.001).to(dtype)
    plain = (torch.randn(rows, depth) if dtype == torch.half else wide(rows, depth)).to(dtype)
    for x in plain, spoiled(plain.float()).to(dtype):
        ours = guarded(torch._weight_int8pack_mm, x, weight, scales)
        assert_product(ours, x, weight.double() * scales.double()[:, None])


def test_int8_weights_of_the_wrong_size_are_refused():
    x, weight = torch.ones(2, 64, device="mydev"), torch.ones(4, 32, dtype=torch.int8, device="mydev")
    with pytest.raises(RuntimeError, match=r"B\.size\(1\)"):
        torch._weight_int8pack_mm(x, weight, torch.ones(4, device="mydev"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("quant_type", "blocksize", "nested"), [("nf4", 64, True), ("fp4", 128, False)])
@pytest.mark.parametrize(("rows", "outputs", "depth"), [(1, 77, 576), (7, 19, 96), (23, 35, 800)])
@own_kernels
def test_4bit_products_keep_the_activations_precision(rows, outputs, depth, quant_type, blocksize, nested, dtype):
    packed, state = bnb.functional.quantize_4bit(
        torch.randn(outputs, depth), blocksize=blocksize, quant_type=quant_type, compress_statistics=nested
    )
    weights = bnb.functional.dequantize_4bit(packed, state).view(outputs, depth)
    scales = (state.state2.absmax, state.absmax, state.state2.code, state.offset) if nested else (state.absmax,)
    plain, bias = torch.randn(rows, depth).to(dtype), torch.randn(outputs).to(dtype)
    gemm = functools.partial(guarded, torch.ops.bitsandbytes.gemm_4bit)
    for x in plain, spoiled(plain.float()).to(dtype):
        ours = gemm(x, packed, state.shape, scales[0], blocksize, quant_type, bias, *scales[1:])
        assert_product(ours, x, weights, bias)


@own_kernels
def test_lower_instruction_sets_too(run_python):
    code = f"import pytest; raise SystemExit(pytest.main(['-qx', {__file__!r}, '-k', 'not lower']))"
    for capability in ["default", "avx2"] if CAPABILITY == "AVX512" else ["default"]:
        result = run_python(code, ATEN_CPU_CAPABILITY=capability)
        assert result.returncode == 0, result.stdout
