"""Tuning that can be counted on the simulator, for the products, convolutions and attention. These are not times."""

import pytest
import torch
import torch.nn.functional as F
from counting import MULTIPROCESSORS, count, sector_use
from cpu_reference import noise
from products import matmul_precision
from torch import nn
from torch_mydev import kernels

pytestmark = [pytest.mark.simulator, pytest.mark.strict]

MMA_MULTIPLICATIONS = {torch.float16: 16 * 8 * 16, torch.bfloat16: 16 * 8 * 16, torch.float32: 16 * 8 * 8}


def matrix(rows, columns, dtype, transposed):
    return noise(columns, rows, dtype=dtype).t() if transposed else noise(rows, columns, dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.float32, "highest"), (torch.float32, "high"), (torch.float16, "highest")], ids=str
)
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize(("size", "tile"), [(128, 64), (1408, 128)])
def test_a_gemm_reads_each_tile_once_in_whole_sectors_with_no_bank_conflict(dtype, precision, transposed, size, tile):
    depth = 64
    with matmul_precision(precision):
        counts = count(torch.mm, matrix(size, depth, dtype, transposed[0]), matrix(depth, size, dtype, transposed[1]))
    on_tensor_cores = dtype != torch.float32 or precision == "high"
    assert counts["mma_instructions"] == on_tensor_cores * size * size * depth // MMA_MULTIPLICATIONS[dtype]
    assert counts["global_bytes_read"] == 2 * size * depth * (size // tile) * dtype.itemsize
    assert (counts["launches"], counts["shared_bank_conflicts"]) == (1, 0)
    assert sector_use(counts, "read") == sector_use(counts, "written") == 1


def test_most_instructions_of_a_float32_gemm_are_multiplications():
    counts = count(torch.mm, noise(1408, 256), noise(256, 1408))
    assert 1408 * 1408 * 256 / counts["instructions"] > 0.8


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_odd_leading_dimension_still_uses_tensor_cores(dtype):
    assert count(torch.mm, noise(64, 257, dtype=dtype), noise(257, 129, dtype=dtype))["mma_instructions"] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_thin_gemm_splits_its_depth_over_the_whole_card(dtype):
    counts = count(torch.mm, noise(64, 16384, dtype=dtype), noise(16384, 128, dtype=dtype))
    merging_blocks = 64 * 128 // 128
    assert counts["launches"] == 2
    assert counts["blocks"] - merging_blocks >= MULTIPROCESSORS


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_gemv_streams_its_weights_once(dtype, transposed):
    weight = matrix(768, 3072, dtype, transposed)
    counts = count(torch.mm, noise(1, 768, dtype=dtype), weight)
    assert counts["launches"] == 1
    assert counts["global_bytes_read"] <= 1.15 * weight.nbytes
    assert sector_use(counts, "read") >= 0.9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_channels_last_convolution_is_one_kernel_with_no_bank_conflict(dtype):
    operands = (
        noise(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in [(8, 32, 32, 32), (64, 32, 3, 3)]
    )
    counts = count(lambda input, weight: F.conv2d(input, weight, padding=1), *operands)
    assert (
        counts["mma_instructions"] == (dtype == torch.float16) * 8 * 32 * 32 * 64 * 32 * 9 // MMA_MULTIPLICATIONS[dtype]
    )
    assert (counts["launches"], counts["shared_bank_conflicts"]) == (1, 0)
    assert sector_use(counts, "read") == sector_use(counts, "written") == 1


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        layers = [(inputs, width, 1), (width, width, 3, stride, 1), (width, 2 * width, 1)]
        self.branch = nn.Sequential(*(nn.Conv2d(*layer, bias=False) for layer in layers))
        self.shortcut = nn.Conv2d(inputs, 2 * width, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.branch(x) + self.shortcut(x)).relu()


# Channels first, each of the three layers with a window or a stride copies its input twice and its gradient once. A
# 3 x 3 filter is copied for the output, and for each phase of the input's gradient.
@pytest.mark.parametrize(("format", "copies"), [(torch.channels_last, 0), (torch.contiguous_format, 3 * 3 + 2 + 4 + 1)])
def test_a_resnet_copies_nothing_channels_last_and_only_for_its_windows_channels_first(format, copies):
    blocks = nn.Sequential(Bottleneck(32, 32, 2), Bottleneck(64, 32, 1)).to(
        "mydev", torch.float16, memory_format=format
    )
    image, gradient = (
        noise(*shape, dtype=torch.float16).to("mydev", memory_format=format)
        for shape in [(2, 32, 16, 16), (2, 64, 8, 8)]
    )
    with torch.profiler.profile() as profile:
        torch.autograd.grad(blocks(image.requires_grad_()), [image, *blocks.parameters()], gradient)
        torch.mydev.synchronize()
    names = [event.name for event in profile.events() if event.device_type.name != "CPU"]
    assert sum(name.startswith("gemm<") for name in names) >= 3 * 7
    # Copies move bits, whatever the dtype.
    assert sum(name.startswith("transpose<") or "Read<uint16_t" in name for name in names) == copies, names


def test_a_strided_transposed_convolution_multiplies_no_inserted_zeros():
    operands = noise(1, 32, 16, 16, dtype=torch.float16), noise(32, 64, 2, 2, dtype=torch.float16)
    counts = count(lambda input, weight: F.conv_transpose2d(input, weight, stride=2), *operands)
    assert counts["mma_instructions"] == 16 * 16 * 32 * 64 * 4 // MMA_MULTIPLICATIONS[torch.float16]


@pytest.mark.parametrize(
    ("dtype", "precision", "width"),
    [
        (torch.float32, "highest", 64),
        (torch.float32, "high", 32),
        (torch.float16, "highest", 64),
        (torch.float16, "highest", 80),
    ],
    ids=str,
)
def test_attention_has_no_bank_conflict_in_its_loop_and_uses_whole_sectors(dtype, precision, width):
    def attend(keys):
        shapes = [(1, 1, length, width) for length in (128, keys, keys)]
        with matmul_precision(precision):
            return count(F.scaled_dot_product_attention, *(noise(*shape, dtype=dtype) for shape in shapes))

    short, long = attend(128), attend(384)
    on_tensor_cores = dtype != torch.float32 or precision == "high"
    assert long["mma_instructions"] == on_tensor_cores * 2 * 128 * 384 * width // MMA_MULTIPLICATIONS[dtype]
    assert long["shared_bank_conflicts"] == short["shared_bank_conflicts"]
    assert sector_use(long, "read") == 1 and sector_use(long, "written") >= 0.9


def test_causal_attention_skips_the_tiles_above_the_diagonal():
    x = noise(1, 1, 448, 64, dtype=torch.float16)
    full, causal = (
        count(lambda x, c=c: F.scaled_dot_product_attention(x, x, x, is_causal=c), x) for c in (False, True)
    )
    assert causal["mma_instructions"] * 7 == full["mma_instructions"] * 4


def test_decoding_with_grouped_heads_reads_the_cache_once():
    query, cache = noise(1, 8, 1, 64, dtype=torch.float16), noise(1, 2, 4096, 64, dtype=torch.float16)
    counts = count(lambda q, kv: F.scaled_dot_product_attention(q, kv, kv, enable_gqa=True), query, cache)
    assert counts["launches"] == 2
    assert counts["global_bytes_read"] <= 1.15 * 2 * cache.nbytes


def test_decoding_a_short_cache_fills_half_of_a_large_card():
    query, cache = noise(1, 32, 1, 128, dtype=torch.bfloat16), noise(1, 8, 400, 128, dtype=torch.bfloat16)
    counts = count(lambda q, kv: F.scaled_dot_product_attention(q, kv, kv, enable_gqa=True), query, cache)
    merging_blocks = 32
    assert counts["launches"] == 2 and counts["blocks"] - merging_blocks >= 132 / 2


@pytest.mark.parametrize("width", [80, 96])
def test_heads_between_powers_of_two_are_not_padded(width):
    counts = count(lambda x: F.scaled_dot_product_attention(x, x, x), noise(1, 1, 64, width, dtype=torch.float16))
    assert counts["mma_instructions"] == 2 * 64 * 64 * width // MMA_MULTIPLICATIONS[torch.float16]


def test_new_shapes_compile_nothing(device):
    def run(sizes):
        for size in sizes:
            x = torch.empty(size, size + 3, device=device)
            torch.addmm(x[0, :size], x, x.t())
            F.scaled_dot_product_attention(*[x[None, None, :, :20]] * 3)

    run([21, 24])
    before = set(kernels.used_kernels())
    run(range(25, 100, 7))
    assert set(kernels.used_kernels()) == before
