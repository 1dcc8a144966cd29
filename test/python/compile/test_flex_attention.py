"""flex_attention, against the whole matrix of scores in float64 on the CPU."""

import functools

import pytest
import torch
from compiled import fresh_dynamo  # noqa: F401
from memory_baseline import settle_memory
from torch._inductor.utils import run_and_get_code
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def randoms(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def dense(query, key, value, score_mod=None, mask_mod=None):
    """The output and the log-sum-exp."""
    key, value = (tensor.repeat_interleave(query.size(1) // key.size(1), 1) for tensor in (key, value))
    scores = query @ key.mT / query.size(3) ** 0.5
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *indices) if score_mod else scores
    visible = mask_mod(*indices) if mask_mod else torch.tensor(True)
    log_sum_exp = scores.where(visible, -1e30).logsumexp(-1).where(visible.expand_as(scores).any(-1), -torch.inf)
    return torch._safe_softmax(scores.where(visible, -torch.inf), -1) @ value, log_sum_exp


def check(attention, tensors, mods, *, tolerance=1e-4, block_size=128, with_lse=False):
    """The tensors are query, key, value, and what `mods` takes to give a score_mod and a mask_mod."""

    def results(device, run):
        wide = [tensor.double() if device == "cpu" and tensor.is_floating_point() else tensor for tensor in tensors]
        inputs = [tensor.detach().to(device).requires_grad_(tensor.is_floating_point()) for tensor in wide]
        out, lse = run(*inputs[:3], *mods(*inputs[3:]))
        (weights,) = randoms(out.shape, dtype=tensors[0].dtype)
        loss = (out * weights.to(device)).sum() + (lse.clamp(min=-100).sum() if with_lse else 0)
        return out, lse, torch.autograd.grad(loss, [tensor for tensor in inputs if tensor.requires_grad])

    def on_device(query, key, value, score_mod, mask_mod):
        sizes = *query.shape[:3], key.size(2)
        mask = mask_mod and create_block_mask(mask_mod, *sizes, device=query.device, BLOCK_SIZE=block_size)
        out, aux = attention(query, key, value, score_mod, mask, enable_gqa=True, return_aux=AuxRequest(lse=True))
        assert out.is_mydev
        return out, aux.lse

    options = {"rtol": tolerance, "atol": tolerance, "check_device": False, "check_dtype": False}
    torch.testing.assert_close(results("mydev", on_device), results("cpu", dense), **options)


def compiled(**options):
    return torch.compile(flex_attention, fullgraph=True, **{"dynamic": False, **options})


def causal(b, h, i, j):
    return i >= j


def learned_bias(slopes, table, temperature):
    def score_mod(score, b, h, i, j):
        bucket = (i - j).abs() % 7
        bias = table[h, bucket] if h.dim() else table[h][bucket]
        return torch.tanh(score / 2) * temperature + slopes[h] * (j - i) / 50 + bias + slopes[b]

    return score_mod, lambda b, h, i, j: (i - j).abs() <= 20 + 30 * h


def learned_bias_tensors(dtype=torch.float32):
    return randoms((2, 2, 70, 16), (2, 1, 150, 16), (2, 1, 150, 24), (2,), (2, 7), (), dtype=dtype)


def test_eager():
    def mods(slopes):
        return lambda score, b, h, i, j: score + slopes[h] * (j - i), causal

    check(flex_attention, randoms((1, 2, 20, 16), (1, 1, 20, 16), (1, 1, 20, 16), (2,)), mods)


def test_eager_under_activation_checkpointing():
    def mods():
        return lambda score, b, h, i, j: torch.where(i - j > 9, -torch.inf, score), causal

    attention = functools.partial(checkpoint, flex_attention, use_reentrant=False)
    check(attention, randoms(*[(1, 1, 20, 16)] * 3), mods)


def test_documents_with_rows_that_see_nothing():
    def mods(documents):
        return None, lambda b, h, i, j: (documents[b, i] == documents[b, j]) & (i > j)

    documents = torch.stack([torch.arange(300) // 270, torch.arange(300) // 100])
    check(compiled(), [*randoms((2, 2, 300, 16), (1, 1, 300, 16), (1, 1, 300, 16)), documents], mods)


def test_learned_biases_get_gradients_from_the_output_and_the_log_sum_exp():
    check(compiled(), learned_bias_tensors(), learned_bias, block_size=(24, 40), with_lse=True, tolerance=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 4e-2), (torch.float64, 1e-5)])
@pytest.mark.parametrize(
    "score_mod", [None, lambda score, b, h, i, j: 3 * torch.tanh(score / 3)], ids=["plain", "capped"]
)
def test_other_dtypes(dtype, tolerance, score_mod):
    tensors = [tensor.transpose(1, 2) for tensor in randoms(*[(1, 200, 2, 16)] * 3, dtype=dtype)]
    check(compiled(), tensors, lambda: (score_mod, None if score_mod else causal), tolerance=tolerance)


@pytest.mark.slow
def test_new_lengths_and_offsets_compile_nothing():
    def attend(query, key, mask):
        offset = key.size(2) - query.size(2)
        return flex_attention(query, key, key, lambda score, b, h, i, j: score - (i + offset - j) / 99, mask)

    function = torch.compile(attend, fullgraph=True, dynamic=True)
    for keys, stance in ((300, "default"), (700, "fail_on_recompile")):
        query, key = randoms((1, 2, 9, 16), (1, 2, keys, 16))
        mask = create_block_mask(lambda b, h, i, j: j % 3 != i, None, None, 9, keys, device="mydev")
        with torch.compiler.set_stance(stance):
            actual = function(query.to("mydev"), key.to("mydev"), mask)
        mods = lambda score, b, h, i, j: score - (i + keys - 9 - j) / 99, lambda b, h, i, j: j % 3 != i  # noqa: B023
        torch.testing.assert_close(actual.cpu(), dense(query, key, key, *mods)[0])


def test_only_listed_blocks_count_and_a_replay_reads_them_anew(device):
    query, key = randoms((1, 1, 8, 16), (1, 1, 600, 16))
    counts, indices = (
        torch.tensor(values, dtype=torch.int32, device=device) for values in ([[[2]]], [[[[4, 1, 0, 0, 0]]]])
    )
    mask = BlockMask.from_kv_blocks(counts, indices, seq_lengths=(8, 600))
    inputs, function, graph = [tensor.to(device) for tensor in (query, key, key)], compiled(), torch.mydev.Graph()
    first = function(*inputs, block_mask=mask)
    with torch.mydev.graph(graph):
        second = function(*inputs, block_mask=mask)
    mask.kv_indices[..., 0] = 2
    graph.replay()
    for actual, block in ((first, 4), (second, 2)):
        expected, _ = dense(query, key, key, None, lambda b, h, i, j: (j // 128 == 1) | (j // 128 == block))  # noqa: B023
        torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.slow
def test_autocast_and_the_highest_scores(device):
    (query,) = randoms((1, 2, 40, 16))
    expected = (query @ query.mT / 4).amax(-1)
    for attention in (flex_attention, compiled()):
        with torch.autocast("mydev", torch.bfloat16):
            out, aux = attention(*[query.to(device)] * 3, return_aux=AuxRequest(max_scores=True))
        assert out.dtype == torch.bfloat16
        torch.testing.assert_close(aux.max_scores.cpu(), expected, rtol=2e-2, atol=2e-2)


@pytest.mark.cuda_engine
@pytest.mark.parametrize(
    ("function", "op"),
    [(torch.tanh, "_flex_attention"), pytest.param(torch.special.i0e, "_flex_attention_tiled", marks=pytest.mark.slow)],
)
def test_mods_are_compiled_into_the_kernel_where_they_can_be(device, function, op):
    (query,) = randoms((1, 1, 20, 16))
    mods = [lambda score, b, h, i, j: function(score)]
    out, (code,) = run_and_get_code(compiled(), *[query.to(device)] * 3, *mods)
    assert f"= torch.ops.mydev.{op}.default(" in code
    torch.testing.assert_close(out.cpu(), dense(query, query, query, *mods)[0])


def test_compiled_it_never_holds_the_whole_matrix_of_scores(device):
    length = 4096 if torch.mydev.engine() == "host" else 512
    inputs = [tensor.to(device).requires_grad_() for tensor in randoms(*[(1, 1, length, 8)] * 3)]
    mask, function = create_block_mask(causal, None, None, length, length, device=device), compiled()
    settle_memory()
    before = torch.mydev.memory_allocated()
    torch.mydev.reset_peak_memory_stats()
    function(*inputs, lambda score, b, h, i, j: score.tanh(), mask).sum().backward()
    assert 0 < torch.mydev.max_memory_allocated() - before < length * length * 4 / 3
