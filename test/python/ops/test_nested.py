"""Nested tensors, and the inference fast paths of PyTorch's transformer modules."""

import copy

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

CLOSE = dict(rtol=1e-4, atol=1e-4)
PADDING = torch.arange(5) >= torch.tensor([[5], [2], [3]])


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_compute_pad_and_move(layout):
    def compute(short, long, weight):
        nested = torch.nested.nested_tensor([short, long], layout=layout)
        result = F.layer_norm(F.linear(nested, weight).relu() + nested, [4], weight[0], weight[1])
        return result.to_padded_tensor(-1.0), result.cpu().to(short.device).unbind()

    assert_matches_cpu(compute, noise(2, 4), noise(3, 4, seed=1), noise(4, 4, seed=2), **CLOSE)


def test_gradients_pass_through_the_padding_of_a_jagged_tensor():
    def pad(values, offsets):
        return torch.nested.nested_tensor_from_jagged(values, offsets, max_seqlen=4).to_padded_tensor(0.5)

    assert_matches_cpu(pad, noise(6, 3).requires_grad_(), torch.tensor([0, 2, 2, 6]))


@pytest.mark.parametrize("nested", [True, False])
def test_a_transformer_encoder_evaluates_with_a_padding_mask(nested):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested).eval()

    @torch.no_grad()
    def encode(x, padding):
        return copy.deepcopy(encoder).to(x.device)(x, src_key_padding_mask=padding)

    assert_matches_cpu(encode, noise(3, 5, 16), PADDING, **CLOSE)


def test_fused_multi_head_attention_returns_the_cpus_weights():
    torch.manual_seed(0)
    attention = nn.MultiheadAttention(16, 2, batch_first=True).eval()

    @torch.no_grad()
    def attend(x, padding):
        moved = copy.deepcopy(attention).to(x.device)
        nested = torch.nested.nested_tensor([x[0], x[1, :2]])
        out, weights = moved(nested, nested, nested, average_attn_weights=False)
        split = torch._transform_bias_rescale_qkv(x.repeat(1, 1, 3), moved.in_proj_weight[:, 0].contiguous(), 2)
        return moved(x, x, x, key_padding_mask=padding), out.unbind(), weights, split

    assert_matches_cpu(attend, noise(3, 5, 16), PADDING, **CLOSE)
