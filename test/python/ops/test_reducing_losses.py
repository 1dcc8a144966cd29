"""The losses that reduce over classes or frames, with their gradients."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import assert_matches_cpu, noise

REDUCTIONS = ["none", "mean", "sum"]


def labels(*shape, classes):
    return noise(*shape, dtype=torch.int64) % classes


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(5,), (0, 5), (300, 5), (2, 5, 3, 4)])
def test_nll_loss_matches_with_weights_and_ignored_targets(shape, reduction):
    def loss(x, target, weight):
        return F.nll_loss(x, target, weight, ignore_index=2, reduction=reduction)

    target = labels(*shape[:1], *shape[2:], classes=5) if len(shape) > 1 else torch.tensor(3)
    assert_matches_cpu(loss, noise(*shape).requires_grad_(), target, noise(5).abs())


@pytest.mark.parametrize("bad", [5, -1])
def test_a_target_out_of_range_raises_and_the_device_carries_on(device, bad):
    x = torch.ones(2, 5, device=device)
    with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
        F.nll_loss(x, torch.tensor([0, bad], device=device)).item()
    assert F.nll_loss(x, torch.tensor([0, 4], device=device)).item() == -1


def test_ctc_loss_matches_for_long_empty_and_impossible_targets():
    def loss(x, targets):
        return F.ctc_loss(x, targets, [300, 20, 3, 0], [140, 0, 9, 0], reduction="none", zero_infinity=True)

    log_probs = noise(300, 4, 6, dtype=torch.float64).log_softmax(-1).requires_grad_()
    assert_matches_cpu(loss, log_probs, labels(4, 140, classes=5) + 1)
