"""Kernels that are right, or whose races PyTorch allows, run to the end in strict mode."""

from pathlib import Path

import pytest
import torch

pytestmark = [pytest.mark.simulator, pytest.mark.strict]

CUB_SOURCE = Path(__file__).with_name("cub_algorithms.cu").read_text()
THREADS = 128


@pytest.mark.parametrize(("dtype", "width"), [(torch.uint8, 1), (torch.float32, 4), (torch.complex128, 1)])
def test_one_of_several_stores_to_a_duplicate_index_wins(device, dtype, width):
    values = torch.arange(1, 201).to(dtype)[:, None].repeat(1, width).to(device)
    index = torch.zeros(200, dtype=torch.long).to(device)
    out = torch.zeros(2, width, dtype=dtype).to(device)
    for result in (
        out.index_put((index,), values),
        out.index_copy(0, index, values),
        out.scatter(0, index[:, None].expand_as(values), values),
    ):
        assert result[0, 0].item() in values[:, 0].tolist() and not result[1].cpu().any()


@pytest.mark.slow
def test_cubs_warp_and_block_algorithms(device):
    x = torch.randint(THREADS, (2 * THREADS,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    out = torch.zeros(23, len(x), dtype=torch.int32).to(device)
    torch.mydev.compile_kernel(CUB_SOURCE, "algorithms")(1, THREADS, (x.to(device), out))
    rows = out.cpu()
    for got, expected in (
        (rows[:3, 0], x.sum()),
        (rows[3:6], x.cumsum(0)),
        (rows[6:8], x.sort().values),
        (rows[[8, 9, 10, 12]], x),
        (rows[13:15, ::2], x.bincount(minlength=THREADS)),
        (rows[15], x.view(2, -1).t().flatten()),
        (rows[16, 1:], x.diff()),
        (rows[17, 1:], x.diff() > 0),
        (rows[18, 1:], x[:-1]),
        (rows[19, ::64], x.view(-1, 64).sum(1)),
        (rows[20, 1::2], x.view(-1, 16).cumsum(1).flatten()[1::2]),
        (rows[21], x.view(-1, 64).sort().values.flatten()),
        (rows[22], x.view(-1, 2, 32).mT.flatten()),
    ):
        assert (got == expected).all(), (got, expected)


@pytest.mark.slow
def test_cubs_decoupled_look_back(device):
    kernel, tiles = torch.mydev.compile_kernel(CUB_SOURCE, "look_back"), 50
    x, memory = torch.ones(tiles * THREADS, dtype=torch.int32).to(device), torch.zeros(32 + tiles).long().to(device)
    kernel(1, THREADS, (x, memory, tiles, True))
    kernel(tiles, THREADS, (x, memory, tiles, False))
    assert x.tolist() == list(range(1, len(x) + 1))
