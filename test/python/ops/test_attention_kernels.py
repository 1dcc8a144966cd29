"""Fused attention on the CUDA engine, against plain math in float64."""

import random
import sys

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise, to_device
from memory_baseline import settle_memory
from products import matmul_precision
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_mydev import kernels

pytestmark = pytest.mark.cuda_engine

# Narrow floats round the weights and the results, each by half a unit in the last place.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def fused(*tensors, **options):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(*tensors, **options)


def plain(query, key, value, attn_mask=None, **options):
    mask = attn_mask.double() if attn_mask is not None and attn_mask.is_floating_point() else attn_mask
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(query, key, value, mask, **options)


def with_gradients(function, inputs, dtype):
    out = function(*(tensor.requires_grad_() for tensor in inputs))
    return out, *torch.autograd.grad(out, inputs, noise(*out.shape, dtype=dtype, seed=9).to(out))


def assert_same(actual, expected, dtype):
    tolerance = TOLERANCES[dtype]
    torch.testing.assert_close([tensor.cpu().double() for tensor in actual], expected, atol=tolerance, rtol=tolerance)


def assert_matches_math(device, inputs, mask=None, **options):
    dtype, moved_mask = inputs[0].dtype, mask if mask is None else to_device(mask, device)
    expected = with_gradients(lambda *x: plain(*x, mask, **options), [x.double() for x in inputs], dtype)
    actual = with_gradients(lambda *x: fused(*x, moved_mask, **options), [to_device(x, device) for x in inputs], dtype)
    assert_same(actual, expected, dtype)


def heads(batch, count, lengths, width, dtype=torch.float32, group=1, value_width=None):
    queries, keys = lengths
    shapes = [(count * group, queries, width), (count, keys, width), (count, keys, value_width or width)]
    return [noise(batch, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def in_random_layout(tensor, chance):
    return chance.choice(
        [
            tensor,
            tensor.transpose(1, 2).contiguous().transpose(1, 2),
            F.pad(tensor, (0, 0, 0, 9), value=torch.nan)[:, :, : tensor.size(2)],  # A cache with room to grow.
            F.pad(tensor, (1, 2), value=torch.nan)[..., 1:-2],
            tensor.mT.contiguous().mT,
        ]
    )


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_shapes_layouts_and_masks_match_plain_math(device, dtype):
    chance = random.Random(str(dtype))
    for _ in range(20):
        batch, count, group = chance.choice([1, 2]), chance.choice([1, 2]), chance.choice([1, 1, 3])
        lengths = [chance.choice([1, 7, 16, 33, 64, 70, 131]) for _ in range(2)]
        inputs = heads(batch, count, lengths, chance.choice([5, 16, 32]), dtype, group, chance.choice([None, 24]))
        mask_shape = chance.choice([lengths, (batch, 1, 1, lengths[1]), (batch, count * group, *lengths)])
        kind = chance.choice(["none", "causal", "bool", "bias"])
        mask = {"bool": noise(*mask_shape, dtype=torch.bool), "bias": noise(*mask_shape, dtype=dtype)}.get(kind)
        options = {"is_causal": kind == "causal", "enable_gqa": True, "scale": chance.choice([None, 0.1])}
        assert_matches_math(device, [in_random_layout(tensor, chance) for tensor in inputs], mask, **options)


@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.float32, 64), *((torch.float16, width) for width in (64, 80, 88, 160, 256))], ids=str
)
def test_wide_heads_match_plain_math(device, dtype, width):
    assert_matches_math(device, heads(1, 1, (70, 90), width, dtype), is_causal=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decoding_splits_a_long_cache_and_matches_plain_math(device, dtype):
    mask = torch.ones(2, 1, 1, 1100, dtype=torch.bool)
    mask[0, ..., :700] = False  # Whole splits with nothing in them.
    mask[1] = False
    assert_matches_math(device, heads(2, 1, (1, 1100), 32, dtype, group=4), mask, enable_gqa=True)


@pytest.mark.parametrize(("batch", "keys", "width"), [(1, 200, 128), (4, 700, 128), (70, 100, 128), (1, 300, 200)])
def test_decoding_shares_the_keys_among_warps_and_blocks(device, batch, keys, width):
    inputs = heads(batch, 2, (2, keys), width, torch.float16, group=3)
    actual = fused(*(x.to(device) for x in inputs), enable_gqa=True)
    assert_same([actual], [plain(*(x.double() for x in inputs), enable_gqa=True)], torch.float16)


def test_a_few_dozen_rows_split_a_long_cache(device):
    assert_matches_math(device, heads(1, 1, (10, 600), 32, group=3), enable_gqa=True)


@pytest.mark.parametrize("width", [32, pytest.param(80, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["causal", "bias", "odd bias"])
def test_enough_heads_to_fill_the_card_take_large_tiles(device, kind, width):
    count, keys = torch.mydev.get_device_properties(device).multi_processor_count, 71 if kind == "odd bias" else 72
    mask = None if kind == "causal" else noise(50, keys, dtype=torch.float16)
    inputs = heads(1, count, (50, keys), width, torch.float16, group=3)
    inputs[0] /= 2
    assert_matches_math(device, inputs, mask, is_causal=mask is None, enable_gqa=True)
    assert any(name.startswith(f"attention<Half,{width},128,") for _, name in kernels.used_kernels())


def test_float32_takes_tensor_cores_when_tf32_is_allowed(device):
    inputs = heads(1, 1, (40, 70), 32)
    expected = with_gradients(lambda *x: plain(*x, is_causal=True), [x.double() for x in inputs], torch.float32)
    with matmul_precision("high"):
        actual = with_gradients(lambda *x: fused(*x, is_causal=True), [x.to(device) for x in inputs], torch.float32)
    assert_same(actual, expected, torch.float16)  # As many bits as tf32.
    is_exact = torch.allclose(actual[0].cpu().double(), expected[0], rtol=0, atol=TOLERANCES[torch.float32])
    assert is_exact == (torch.mydev.get_device_capability(device) < (8, 0))


def test_fully_masked_rows_give_zeros_and_finite_gradients(device):
    mask = torch.ones(20, 40, dtype=torch.bool).tril(-3).to(device)
    out, *gradients = with_gradients(
        lambda *x: fused(*x, mask), [x.to(device) for x in heads(1, 1, (20, 40), 8)], torch.float32
    )
    assert out[0, 0, :3].cpu().eq(0).all()
    assert all(gradient.cpu().isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("keys", [6, 800])
def test_a_row_masked_by_the_lowest_float_attends_evenly_in_both_passes(device, keys):
    mask = torch.full((4, keys), torch.finfo(torch.float32).min)
    mask[1:, :3] = 0
    assert_matches_math(device, heads(1, 1, (4, keys), 8), mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_dropout_drops_the_same_weights_in_both_passes(device, dtype):
    inputs = heads(2, 1, (37, 64), 64, dtype, group=2)

    def drop(query, key, value):
        torch.manual_seed(5)
        return fused(query, key, value, dropout_p=0.25, enable_gqa=True)

    # With the identity for values, the output is the weights.
    query, key, identity = (x.to(device) for x in (*inputs[:2], torch.eye(64, dtype=dtype).expand(2, 1, 64, 64)))
    kept = drop(torch.zeros_like(query), key, identity).cpu() != 0
    assert abs(kept.double().mean() - 0.75) < 0.02
    assert len(kept.flatten(0, 2).unique(dim=0)) == 2 * 2 * 37
    assert not torch.equal(fused(query, key, identity, dropout_p=0.25, enable_gqa=True).cpu() != 0, kept)

    def reference(query, key, value):
        return ((query @ key.mT / 8).softmax(-1) * kept / 0.75) @ value

    expected = with_gradients(reference, [x.double() for x in inputs], dtype)
    assert_same(with_gradients(drop, [x.to(device) for x in inputs], dtype), expected, dtype)


def test_neither_pass_stores_the_scores(device):
    inputs = [x.to(device) for x in heads(1, 1, (448, 448), 32, torch.float16)]
    settle_memory()
    before = torch.mydev.memory_allocated()
    torch.mydev.reset_peak_memory_stats()
    with_gradients(lambda *x: fused(*x, is_causal=True), inputs, torch.float16)
    # The output and four gradients. The scores alone would be 14 inputs' worth.
    assert 5 <= (torch.mydev.max_memory_allocated() - before) / inputs[0].nbytes < 6


@pytest.mark.parametrize("case", ["float64", "five dimensions", "wide", "learned bias"])
def test_what_has_no_fused_kernel_takes_plain_math_unless_that_is_forbidden(device, case):
    inputs = heads(1, 2, (3, 4), 300 if case == "wide" else 8, torch.float64 if case == "float64" else torch.float32)
    inputs = [x[None] for x in inputs] if case == "five dimensions" else inputs
    inputs += [noise(3, 4).requires_grad_()] if case == "learned bias" else []
    moved = [to_device(x, device) for x in inputs]
    torch.testing.assert_close(F.scaled_dot_product_attention(*moved).cpu(), F.scaled_dot_product_attention(*inputs))
    with pytest.raises(RuntimeError, match="No available kernel"):
        fused(*moved)


@pytest.mark.simulator
def test_sm_75_attends_without_the_newer_instructions(run_python):
    result = run_python(
        f"""
        import sys
        sys.path[:0] = {sys.path!r}
        import torch, torch_mydev
        from test_attention_kernels import assert_matches_math, heads
        for dtype in (torch.float16, torch.bfloat16):
            assert_matches_math("mydev", heads(1, 1, (70, 70), 32, dtype), is_causal=True)
        """,
        MYDEV_SIM_ARCH=75,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.simulator
def test_the_largest_tiles_of_sm_90_match_plain_math_and_drop_what_small_ones_do(run_python):
    result = run_python(
        f"""
        import sys
        sys.path[:0] = {sys.path!r}
        import torch, torch_mydev
        from test_attention_kernels import assert_matches_math, assert_same, fused, heads
        inputs = heads(54, 1, (70, 130), 128, torch.float16, group=2)
        assert_matches_math("mydev", inputs, is_causal=True, enable_gqa=True)

        def drop(batch):
            torch.manual_seed(5)
            leaves = [x[:batch].to("mydev").requires_grad_() for x in inputs]
            out = fused(*leaves, dropout_p=0.25, enable_gqa=True)
            return [x[:1].cpu().double() for x in (out, *torch.autograd.grad(out, leaves, leaves[0]))]

        assert_same(drop(54), drop(1), torch.float16)
        print(torch_mydev.kernels.used_kernels())
        """,
        MYDEV_SIM_ARCH=90,
    )
    assert result.returncode == 0, result.stderr
    assert all(
        tiles in result.stdout for tiles in ("128,128,64,true>", "128,128,32,true,kRows", "128,64,64,true,kKeys")
    )
