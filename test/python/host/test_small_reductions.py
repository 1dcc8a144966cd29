"""The host engine's sums and cross-entropy for small tensors."""

import pytest
import torch
import torch.nn.functional as F
from differential import check_sum_of_products, run_our_kernel, spoiled, wide

pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no kernels of ours"),
]


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 32, 45, 1001])
def test_sums_over_leading_dimensions(rows):
    torch.manual_seed(rows)
    for x in wide(rows, 3, 9), spoiled(wide(rows, 3, 9)):
        for dims, keep in ((0,), False), ((0, 1), True), ((), False), ((), True):
            check_sum_of_products(lambda x, dims=dims, keep=keep: x.sum(dims, keep), x, roundings=8)
    assert not torch.full((rows,), -0.0, device="mydev").sum().signbit()


@pytest.mark.parametrize("classes", [1, 7, 8, 10, 333])
def test_log_softmax_far_from_zero_and_of_infinities(classes):
    torch.manual_seed(classes)
    x = 5 * torch.randn(7, classes)
    x[1] += 1e6
    x[2], x[3, 0], x[4, -1], x[5, 0] = -torch.inf, -torch.inf, torch.inf, torch.nan
    (ours,) = run_our_kernel(lambda x: x.log_softmax(-1), x)
    torch.testing.assert_close(ours, x.double().log_softmax(-1).float(), equal_nan=True, rtol=3e-7, atol=3e-7)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("labels", [[3, 0, 4], [2, -100, 2], [-100] * 3], ids=["all", "some", "none"])
def test_the_loss_and_its_gradient_leave_out_ignored_rows(labels, reduction):
    scores, results = torch.randn(3, 5), []
    for device in "cpu", "mydev":
        x = scores.to(device, copy=True).requires_grad_()
        loss = F.nll_loss(x, torch.tensor(labels, device=device), reduction=reduction)
        results.append([loss.cpu(), torch.autograd.grad(3 * loss, x)[0].cpu()])
    torch.testing.assert_close(results[1], results[0], equal_nan=True)


def test_a_class_out_of_range_gets_pytorchs_error():
    with pytest.raises(IndexError, match="Target 5 is out of bounds"):
        F.nll_loss(torch.zeros(1, 5, device="mydev"), torch.tensor([5], device="mydev"))
