"""torch.nn.attention.varlen, against each sequence alone in float64."""

import inspect
import itertools

import pytest
import torch
from torch.nn.attention import varlen

TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
with_caches = pytest.mark.skipif(
    "block_table" not in inspect.signature(varlen.varlen_attn).parameters, reason="this PyTorch's varlen_attn has none"
)


def starts(lengths, device):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)


def tokens(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def attend(query, key, value, window=(-1, -1)):
    """Of one sequence. Returns the output and the log-sum-exp."""
    query, key, value = (tensor.double().transpose(0, 1) for tensor in (query, key, value))
    key, value = (tensor.repeat_interleave(len(query) // len(key), 0) for tensor in (key, value))
    queries, keys = query.size(1), key.size(1)
    distance = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    left, right = (size if size >= 0 else queries + keys for size in window)
    scores = (query @ key.mT / query.size(2) ** 0.5).masked_fill((distance < -left) | (distance > right), -torch.inf)
    return (torch._safe_softmax(scores, -1) @ value).transpose(0, 1), scores.detach().logsumexp(-1)


def assert_close(actual, expected, dtype=torch.float32):
    tolerance = TOLERANCES[dtype]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False, check_dtype=False)


@with_caches
@pytest.mark.parametrize(
    ("window", "dtype", "heads"),
    [
        ((-1, -1), torch.float32, 1),
        ((-1, 0), torch.float32, 3),
        ((20, 0), torch.bfloat16, 2),
        ((7, 70), torch.float32, 2),
        ((-1, 3), torch.bfloat16, 1),
    ],
)
def test_outputs_and_gradients_are_those_of_each_sequence(device, window, dtype, heads):
    queries, keys = [5, 0, 150, 70, 3, 33], [5, 4, 170, 9, 0, 33]
    *inputs, gradient = tokens((261, heads, 20), (221, 1, 20), (221, 1, 20), (261, heads, 20), dtype=dtype)
    wide = [tensor.double().requires_grad_() for tensor in inputs]
    sequences = zip(wide[0].split(queries), wide[1].split(keys), wide[2].split(keys), strict=True)
    outs, sums = zip(*(attend(*sequence, window) for sequence in sequences), strict=True)

    inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
    options = {"window_size": window, "enable_gqa": True, "return_aux": varlen.AuxRequest(lse=True)}
    out, lse = varlen.varlen_attn(*inputs, starts(queries, device), starts(keys, device), 150, 170, **options)
    assert_close((out, lse), (torch.cat(outs), torch.cat(sums, 1)), dtype)
    expected = torch.autograd.grad(torch.cat(outs), wide, gradient.double())
    assert_close(torch.autograd.grad(out, inputs, gradient.to(device)), expected, dtype)


@with_caches
@pytest.mark.parametrize("splits", [None, 1])
def test_decoding_reads_a_paged_cache(device, splits):
    query, key, value = tokens((3, 4, 16), (5, 256, 2, 16), (5, 256, 2, 16))
    pages, used = torch.tensor([[4, 0, 2], [1, -1, -1]], dtype=torch.int32), [600, 17]
    expected = [
        attend(rows, key[table].flatten(0, 1)[:count], value[table].flatten(0, 1)[:count], (-1, 0))[0]
        for rows, table, count in zip(query.split([2, 1]), pages, used, strict=True)
    ]
    out = torch.empty_like(query, device=device)
    options = {"seqused_k": torch.tensor(used, dtype=torch.int32, device=device), "block_table": pages.to(device)}
    options |= {"window_size": (-1, 0), "enable_gqa": True, "num_splits": splits}
    inputs = [tensor.to(device) for tensor in (query, key, value)]
    varlen.varlen_attn_out(out, *inputs, starts([2, 1], device), None, 2, 600, **options)
    assert_close(out, torch.cat(expected))


@with_caches
def test_a_cache_may_have_room_to_spare(device):
    query, key = tokens((2, 1, 16), (16, 1, 16))
    expected = [attend(query[:1], key[:3], key[:3])[0], attend(query[1:], key[8:13], key[8:13])[0]]
    query, key, used = query.to(device), key.to(device), torch.tensor([3, 5], dtype=torch.int32, device=device)
    out = varlen.varlen_attn(query, key, key, starts([1, 1], device), starts([8, 8], device), 1, 5, seqused_k=used)
    assert_close(out, torch.cat(expected))


def test_the_op_takes_a_dense_batch_too(device):
    query, key = (tensor.requires_grad_() for tensor in tokens((2, 9, 2, 16), (2, 12, 2, 16)))
    expected = torch.stack([attend(rows, keys, keys, (4, 0))[0] for rows, keys in zip(query, key, strict=True)])
    inputs = query.to(device), key.to(device), key.to(device)
    out = torch.ops.aten._flash_attention_forward(*inputs, None, None, 9, 12, 0.0, True, False, window_size_left=4)[0]
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(result.square().sum(), (query, key)) for result in (out, expected)))


def test_a_replay_reads_the_lengths_anew_and_padding_gets_zeros(device):
    (rows,) = tokens((12, 2, 16))
    query, bounds, graph = rows.to(device), starts([5, 7], device), torch.mydev.Graph()
    varlen.varlen_attn(query, query, query, bounds, bounds, 8, 8)
    with torch.mydev.graph(graph):
        out = varlen.varlen_attn(query, query, query, bounds, bounds, 8, 8)
    bounds.copy_(starts([8, 2], device))
    graph.replay()
    assert_close(out, torch.cat([*(attend(*[part] * 3)[0] for part in rows[:10].split([8, 2])), torch.zeros(2, 2, 16)]))


@pytest.mark.parametrize(("bounds", "longest"), [([0, 5, 13], 12), ([0, 5, 3], 12), ([0, 5, 12], 6)])
def test_a_sequence_that_does_not_fit_is_an_error(device, bounds, longest):
    query, bounds = torch.ones(12, 2, 16, device=device), torch.tensor(bounds, dtype=torch.int32, device=device)
    with pytest.raises(RuntimeError, match="sequence 1 must lie within query and key"):
        varlen.varlen_attn(query, query, query, bounds, bounds, longest, longest).cpu()
    with pytest.raises(RuntimeError, match="'cum_seq_q' must have dtype int32"):
        varlen.varlen_attn(query, query, query, bounds.long(), bounds, longest, longest)
