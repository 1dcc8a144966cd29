"""Dtypes that CUDA has and the CPU lacks. Libraries use them on any device that is not the CPU."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise


def test_histc_counts_integers(device):
    counts = torch.histc(torch.tensor([0, 3, 3, 1], dtype=torch.int32, device=device), bins=4, min=0, max=3)
    assert counts.dtype == torch.int32 and counts.tolist() == [1, 1, 0, 2]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.avg_pool3d(x, 2),
        lambda x: F.interpolate(x, size=3, mode="bilinear", antialias=True),
        lambda x: F.multi_margin_loss(x[0, 0], torch.arange(4, device=x.device)),
    ],
    ids=["avg_pool3d", "antialias", "multi_margin_loss"],
)
def test_half_precision_follows_float32(device, op):
    narrow = noise(2, 4, 4, 4).half().to(device).requires_grad_()
    wide = narrow.detach().cpu().float().requires_grad_()
    actual, expected = op(narrow), op(wide)
    for result in (actual, expected):
        result.sum().backward()
    torch.testing.assert_close(
        (actual.cpu(), narrow.grad.cpu()), (expected.half(), wide.grad.half()), rtol=2e-3, atol=2e-3
    )
