"""PyTorch's quantised products and GGUF's blocks, against float64."""

import gguf
import pytest
import torch
from capturing import capture
from counting import SECTOR, count
from cpu_reference import noise, to_device
from products import LAYOUTS, in_layout, whole

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
# Where each format has its float16 fields.
HALVES = {"Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2]}
HALVES["Q6_K"] = [208]
# A decoder is the same for every dtype, and each pair is a kernel to compile.
FORMATS_AND_DTYPES = list(zip(HALVES, [BF16, F16, F32, BF16, F32, F16, BF16, F32], strict=True))
FLOAT8S_AND_DTYPES = [(E4M3, BF16), (E5M2, F32), (torch.float8_e4m3fnuz, F16), (torch.float8_e5m2fnuz, F32)]
FEW_AND_MANY_ROWS = [1, 6, 70]


def random_bytes(*shape, below=256):
    return torch.randint(below, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


def random_blocks(format, columns, depth):
    """Any bits but for the scales; and the weights that the gguf package finds in them."""
    kind = gguf.GGMLQuantizationType[format]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(columns, depth // elements, size)
    for at in HALVES[format]:
        blocks[..., at : at + 2] = (noise(columns, depth // elements, 1, seed=at) / 64).half().view(torch.uint8)
    return blocks.flatten(1), torch.from_numpy(gguf.dequantize(blocks.flatten(1).numpy(), kind)).double()


def assert_is_product(actual, input, weights, bias=None):
    """The result may be rounded once, and so may the weights, as for tensor cores."""
    assert actual.dtype == input.dtype
    bias = 0 if bias is None else bias.double()

    def matches(weights):
        expected, size = input.double() @ weights.T + bias, input.double().abs() @ weights.abs().T
        error = (actual.cpu().double() - expected).abs()
        return (error <= torch.finfo(input.dtype).eps / 2 * expected.abs() + 2**-20 * size).all()

    assert matches(weights) or matches(weights.to(input.dtype).double())


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("format", "dtype"), FORMATS_AND_DTYPES)
def test_gguf_blocks_decode_as_the_gguf_package_does(device, format, dtype):
    depth = 768 if "K" in format else 608
    blocks, weights = random_blocks(format, 21, depth)
    decoded = torch.ops.mydev.dequantize_blocks(blocks.to(device), format, dtype)
    assert torch.equal(decoded.cpu(), weights.to(dtype))
    for rows in FEW_AND_MANY_ROWS:
        input, bias = noise(rows, depth, dtype=dtype), noise(21, dtype=dtype)
        actual = torch.ops.mydev.block_linear(input.to(device), blocks.to(device), format, bias.to(device))
        assert_is_product(actual, input, weights, bias)


@pytest.mark.cuda_engine
@pytest.mark.parametrize("offset", [1, 2, 30])
def test_blocks_may_start_at_any_address(device, offset):
    blocks, weights = random_blocks("Q4_0", 9, 288)
    moved = torch.cat([random_bytes(offset), blocks.flatten()]).to(device)[offset:].view(blocks.shape)
    assert torch.equal(torch.ops.mydev.dequantize_blocks(moved, "Q4_0", F16).cpu(), weights.half())
    for rows in 2, 20:
        input = noise(288, rows, dtype=F16).t()
        assert_is_product(torch.ops.mydev.block_linear(to_device(input, device), moved, "Q4_0"), input, weights)


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("rows", "columns", "depth"), [(2, 3, 17000), (9, 5, 1100), (3, 10, 13), (17, 70, 77)])
def test_int8_weights_are_scaled_after_an_exact_sum(device, rows, columns, depth):
    input, weights = whole(rows, depth, dtype=BF16), random_bytes(columns, depth).view(torch.int8)
    scales = noise(2 * columns, dtype=BF16)[::2]
    actual = torch._weight_int8pack_mm(*(to_device(tensor, device) for tensor in (input, weights, scales)))
    assert torch.equal(actual.cpu(), (input.double() @ weights.double().T * scales).float().to(BF16))


@pytest.mark.cuda_engine
@pytest.mark.parametrize("layout", LAYOUTS)
def test_int8_weights_may_have_any_strides(device, layout):
    input, weights = in_layout(layout, 3, 40, BF16, 0), in_layout(layout, 11, 40, torch.int8, 1)
    actual = torch._weight_int8pack_mm(to_device(input, device), to_device(weights, device), torch.ones(11).to(device))
    assert torch.equal(actual.cpu().double(), input.double() @ weights.double().T)


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("rows", "columns", "depth"), [(0, 8, 32), (3, 0, 32), (3, 8, 0), (30, 8, 0)])
def test_an_empty_size_gives_zeros(device, rows, columns, depth):
    input, weights = torch.ones(rows, depth, dtype=BF16), torch.ones(columns, depth, dtype=torch.int8)
    actual = torch._weight_int8pack_mm(input.to(device), weights.to(device), torch.ones(columns).to(device))
    assert torch.equal(actual.cpu(), torch.zeros(rows, columns, dtype=BF16))


def pack_int4(codes, inner_tiles, device):
    return torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).to(device), inner_tiles)


@pytest.mark.parametrize("inner_tiles", [2, 4, 8])
def test_int4_tiles_are_the_operands_of_tensor_cores_as_in_a_cuda_checkpoint(device, inner_tiles):
    codes = random_bytes(13, 256, below=16)
    packed = pack_int4(codes, inner_tiles, device).cpu()
    assert packed.dtype == torch.int32 and packed.shape == (2, 16 // inner_tiles, 32, inner_tiles // 2)
    tile, block, lane, word = torch.meshgrid(*map(torch.arange, packed.shape), indexing="ij")
    first = 16 * inner_tiles * block + 32 * word + 2 * (lane % 4)
    padded = torch.nn.functional.pad(codes, (0, 0, 0, 3))
    for nibble, position in enumerate([0, 8, 16, 24, 1, 9, 17, 25]):
        assert torch.equal(packed >> 4 * nibble & 15, padded[8 * tile + lane // 4, first + position].int())


@pytest.mark.parametrize(("inner_tiles", "group", "dtype"), [(2, 256, F32), (4, 64, F16), (8, 32, BF16)])
def test_int4_weights_have_a_scale_and_zero_for_each_group(device, inner_tiles, group, dtype):
    depth = 768 if group == 256 else 640
    codes, groups = random_bytes(136, depth, below=16), noise(depth // group, 136, 2, dtype=dtype)
    scales, zeros = groups.double().repeat_interleave(group, 0).permute(2, 1, 0)
    packed, weights = pack_int4(codes, inner_tiles, device), (codes.double() - 8) * scales + zeros
    for rows in FEW_AND_MANY_ROWS:
        input = noise(rows, depth, dtype=dtype)
        assert_is_product(torch._weight_int4pack_mm(input.to(device), packed, group, groups.to(device)), input, weights)


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("kind", "dtype"), FLOAT8S_AND_DTYPES)
@pytest.mark.parametrize("rows", [3, 40])
def test_float8_products_scale_rows_and_columns(device, kind, dtype, rows):
    a, b = noise(rows, 300).to(E4M3), noise(19, 300, seed=1).to(kind).t()
    operands = a, b, noise(rows, 1), noise(1, 19, seed=2), noise(19, dtype=BF16)
    actual = torch._scaled_mm(*(tensor.to(device) for tensor in operands), out_dtype=dtype)
    expected = a.double() @ b.double() * operands[2] * operands[3] + operands[4]
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=max(torch.finfo(dtype).eps, 1e-6), atol=1e-4)
    assert actual.dtype == dtype


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("kind", "dtype"), FLOAT8S_AND_DTYPES)
def test_every_float8_keeps_its_value(device, kind, dtype):
    weights = torch.arange(256, dtype=torch.uint8).view(256, 1, 1) * torch.eye(4, dtype=torch.uint8)
    weights, one = weights.view(1024, 4).view(kind), torch.ones(1, device=device)
    actual = torch._scaled_mm(torch.ones(1, 4).to(device, kind), weights.to(device).t(), one, one, out_dtype=dtype)
    torch.testing.assert_close(actual[0].cpu().double(), weights.double().sum(1), rtol=0, atol=0, equal_nan=True)


def test_a_float8_result_and_a_given_one_match_the_cpu(device):
    def run(target):
        a, b = whole(16, 32).to(target, E4M3), whole(16, 32, seed=1).to(target, E5M2).t()
        half, four = torch.tensor(0.5, device=target), torch.tensor(4.0, device=target)
        return (
            torch._scaled_mm(a, b, half, half, scale_result=four, out_dtype=E4M3).float(),
            torch._scaled_mm(a, b, half, four, out_dtype=F32, out=torch.empty(16, 16, device=target)),
        )

    torch.testing.assert_close(run(device), run("cpu"), rtol=0, atol=0, check_device=False)


def test_the_functional_form_of_a_float8_product_matches_the_cpu(device):
    operands = whole(16, 32).to(E4M3), whole(16, 32, seed=1).to(E5M2).t(), torch.tensor(0.5), torch.tensor(4.0)
    (a, b, half, four), recipe = (each.to(device) for each in operands), torch.nn.functional.ScalingType.TensorWise
    actual = torch.nn.functional.scaled_mm(a, b, half, recipe, four, recipe, output_dtype=F32)
    torch.testing.assert_close(actual.cpu(), torch._scaled_mm(*operands, out_dtype=F32), rtol=0, atol=0)


def test_a_graph_reads_packed_weights_anew(device):
    input, groups = noise(2, 128, dtype=BF16).to(device), noise(4, 8, 2, dtype=BF16).to(device)
    packed = torch.zeros(1, 1, 32, 4, dtype=torch.int32, device=device)
    graph, result = capture(lambda: torch._weight_int4pack_mm(input, packed, 32, groups))
    packed.copy_(pack_int4(random_bytes(8, 128, below=16), 8, device))
    graph.replay()
    assert torch.equal(result, torch._weight_int4pack_mm(input, packed, 32, groups))


def test_int4_operands_of_the_wrong_size_are_named(device):
    input, groups = torch.zeros(2, 128, device=device), torch.zeros(4, 8, 2, device=device)
    packed = torch.zeros(1, 4, 32, 1, dtype=torch.int32, device=device)
    for name, arguments in [
        ("mat2", (packed[:, :3], 32, groups)),
        ("mat2", (packed[:, :, :16], 32, groups)),
        ("qGroupSize", (packed, 256, groups)),
        ("qScaleAndZeros", (packed, 32, groups[:3])),
        ("qScaleAndZeros", (packed, 32, groups.half())),
    ]:
        with pytest.raises(RuntimeError, match=f"_weight_int4pack_mm.*'{name}'"):
            torch._weight_int4pack_mm(input, *arguments)
    with pytest.raises(RuntimeError, match="'innerKTiles' must be 2, 4 or 8"):
        torch._convert_weight_to_int4pack(random_bytes(8, 64).to(device), 3)


@pytest.mark.cuda_engine
def test_8_bit_operands_of_the_wrong_size_are_named(device):
    input, weights, one = torch.zeros(2, 32, device=device), torch.zeros(8, 32, device=device), torch.ones(1).to(device)
    a, b = input.to(E4M3), weights.to(E4M3).t()
    for name, call in [
        ("mat2", lambda: torch._weight_int8pack_mm(input, weights.char()[:, :31], one.expand(8))),
        ("scales", lambda: torch._weight_int8pack_mm(input, weights.char(), one.expand(7))),
        ("mat2", lambda: torch._scaled_mm(a, b[:31], one, one)),
        ("scale_a", lambda: torch._scaled_mm(a, b, one.expand(3, 1), one)),
        ("scale_b", lambda: torch._scaled_mm(a, b, one, one.expand(1, 7))),
        ("bias", lambda: torch._scaled_mm(a, b, one, one, bias=one.expand(7))),
    ]:
        with pytest.raises(RuntimeError, match=f"'{name}'"):
            call()


@pytest.mark.simulator
@pytest.mark.strict
@pytest.mark.parametrize(("format", "dtype"), FORMATS_AND_DTYPES)
def test_a_gemv_streams_the_packed_bytes_once_in_whole_sectors(format, dtype):
    blocks, input = random_blocks(format, 64, 2048)[0], noise(1, 2048, dtype=dtype)
    counts = count(lambda input, blocks: torch.ops.mydev.block_linear(input, blocks, format), input, blocks)
    # Each eight columns read the input: a lane takes eight elements, 16 bytes at a time.
    input_bytes = 64 // 8 * input.nbytes
    assert blocks.nbytes <= counts["global_bytes_read"] - input_bytes <= 1.05 * blocks.nbytes
    assert SECTOR * counts["global_sectors_read"] - input_bytes * input.itemsize // 2 <= 1.2 * blocks.nbytes
    assert counts["global_bytes_written"] == 64 * input.itemsize
