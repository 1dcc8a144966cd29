"""What the memory-bound reductions move, as the simulator counts it. These are not timings."""

import os

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise
from torch_mydev import sim

pytestmark = pytest.mark.simulator

ROWS, COLUMNS = 512, 768
MATRIX, ROW = 4 * ROWS * COLUMNS, 4 * COLUMNS


def counted(function, *arguments):
    torch.mydev.synchronize()
    before = sim.counters()
    function(*arguments)
    torch.mydev.synchronize()
    return {name: total - before[name] for name, total in sim.counters().items()}


def softmax_backward(x):
    return torch._softmax_backward_data(x, x, 1, x.dtype)


@pytest.mark.parametrize(
    ("function", "least_bytes"),
    [
        pytest.param(lambda x: x.sum(), MATRIX, id="sum"),
        pytest.param(lambda x: x.sum(1), MATRIX, id="inner_sum"),
        pytest.param(lambda x: x.sum(0), MATRIX + ROW, id="outer_sum"),
        pytest.param(lambda x: x.t().sum(1), MATRIX + ROW, id="transposed_sum"),
        pytest.param(lambda x: x.view(-1, 8).sum(0), MATRIX, id="tall_sum"),
        pytest.param(lambda x: x.cumsum(1), 2 * MATRIX, id="cumsum"),
        pytest.param(lambda x: x.softmax(1), 2 * MATRIX, id="softmax"),
        pytest.param(
            lambda x: x.flatten()[:393_000].view(-1, 131 * 5).softmax(1), 8 * 393_000, id="misaligned_softmax"
        ),
        pytest.param(softmax_backward, 3 * MATRIX, id="softmax_backward"),
        pytest.param(lambda x: F.layer_norm(x, [COLUMNS]), 2 * MATRIX, id="layer_norm"),
        pytest.param(lambda x: F.layer_norm(x, [COLUMNS], x[0], x[1]), 2 * MATRIX + 2 * ROW, id="affine_layer_norm"),
    ],
)
def test_few_more_bytes_move_than_must_and_they_fill_their_sectors(device, function, least_bytes):
    counts = counted(function, noise(ROWS, COLUMNS).to(device))
    moved = counts["global_bytes_read"] + counts["global_bytes_written"]
    assert least_bytes <= moved <= 1.15 * least_bytes
    if os.environ.get("MYDEV_SIM_STRICT") == "1":  # Only then are sectors counted.
        assert 0.9 <= moved / (32 * (counts["global_sectors_read"] + counts["global_sectors_written"])) <= 1


def test_topk_of_a_vocabulary_takes_two_launches(device):
    assert counted(lambda x: x.topk(50), noise(1, 50_257).to(device))["launches"] == 2
