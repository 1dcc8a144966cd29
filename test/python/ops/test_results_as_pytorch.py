"""Shapes, layouts and roundings that PyTorch promises beyond an op's plain values."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise


@pytest.mark.parametrize("values", [[2, 7], [3], []], ids=str)
def test_a_number_is_looked_up_to_one_bool(values):
    assert_matches_cpu(lambda x: (torch.isin(7, x), torch.isin(7, x, invert=True)), torch.tensor(values))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize("op", [torch.mul, torch.sub, lambda a, b, **out: torch.addcmul(a, a, b, **out)])
def test_a_wider_out_gets_the_rounded_result(device, op, dtype, out_dtype):
    a, b = (noise(40, dtype=dtype, seed=seed).mul(300).to(device) for seed in range(2))
    out = op(a, b, out=torch.empty(40, dtype=out_dtype, device=device))
    assert torch.equal(out.cpu(), op(a, b).cpu().to(out_dtype))


def test_max_pool3d_keeps_the_channels_last_without_a_batch():
    volume = noise(5, 6, 7, 3).permute(3, 0, 1, 2).requires_grad_()
    assert_matches_cpu(lambda x: F.max_pool3d(x, 2, return_indices=True), volume, check_stride=True)


def test_index_fill_takes_its_index_from_the_cpu_too():
    assert_matches_cpu(lambda x: x.index_fill(1, torch.tensor([2, 0]), 7), noise(2, 4))


@pytest.mark.parametrize("op", [torch.linspace, torch.logspace])
def test_a_range_is_not_written_into_an_expanded_out(device, op):
    with pytest.raises(RuntimeError, match="unsupported operation"):
        op(1, 3, 3, out=torch.zeros(1, device=device).expand(3))
