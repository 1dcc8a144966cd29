"""The fused LSTM and GRU cells."""

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise

pytestmark = pytest.mark.cuda_engine

BATCH, WIDTH = 3, 5


def parameters(gates, bias):
    shapes = [(BATCH, 4), (BATCH, WIDTH), (gates * WIDTH, 4), (gates * WIDTH, WIDTH)] + [(gates * WIDTH,)] * 2 * bias
    return [noise(*shape, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("outputs", [slice(None), slice(1), slice(1, None)], ids=["both", "hidden", "cell"])
def test_an_lstm_cell_has_the_cpus_gradients_whichever_outputs_are_used(bias, outputs):
    def step(cell, x, hidden, *weights):
        return torch.lstm_cell(x, (hidden, cell), *weights)[outputs]

    assert_matches_cpu(step, noise(WIDTH, BATCH).t().requires_grad_(), *parameters(4, bias), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bias", [False, True])
def test_a_gru_cell_has_the_cpus_gradients(bias):
    assert_matches_cpu(torch.gru_cell, *parameters(3, bias), rtol=1e-4, atol=1e-5)
