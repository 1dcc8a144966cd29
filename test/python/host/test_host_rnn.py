"""Recurrent layers on the host engine give the CPU's outputs and gradients."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.host_engine


def assert_matches_cpu(module, run, x):
    def outputs_and_gradients(device):
        placed, placed_x = copy.deepcopy(module).to(device), x.to(device, copy=True).requires_grad_()
        outputs = tree_leaves(run(placed, placed_x))
        loss = sum(output.sin().sum() for output in outputs)
        gradients = torch.autograd.grad(loss, [placed_x, *placed.parameters()])
        with torch.inference_mode():
            return outputs, gradients, tree_leaves(run(placed, placed_x))

    torch.testing.assert_close(outputs_and_gradients("mydev"), outputs_and_gradients("cpu"), check_device=False)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"bias": False, "num_layers": 2, "bidirectional": True, "batch_first": True}])
def test_layers(kind, dtype, options):
    assert_matches_cpu(kind(6, 9, dtype=dtype, **options), lambda rnn, x: rnn(x), torch.randn(5, 3, 6, dtype=dtype))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_an_lstm_with_projections():
    assert_matches_cpu(nn.LSTM(6, 9, proj_size=4), lambda rnn, x: rnn(x), torch.randn(5, 3, 6))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    def run(rnn, x):
        packed, states = rnn(nn.utils.rnn.pack_padded_sequence(x, [5, 3, 1]))
        return packed.data, states

    assert_matches_cpu(kind(6, 9), run, torch.randn(5, 3, 6))


@pytest.mark.parametrize("state", [0, 1])
def test_an_lstm_cell_of_which_one_state_is_used(state):
    assert_matches_cpu(nn.LSTMCell(6, 9), lambda cell, x: cell(x, cell(x))[state], torch.randn(3, 6))
