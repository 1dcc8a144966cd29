"""The steps of SyncBatchNorm, which PyTorch lacks on the CPU."""

import torch
import torch.nn.functional as F
from cpu_reference import noise


def test_the_steps_over_two_uneven_parts_equal_batch_norm_of_the_whole(device):
    x, weight, bias = (t.requires_grad_() for t in (noise(7, 3, 4) + 2, noise(3, seed=1), noise(3, seed=2)))
    grad, running = noise(7, 3, 4, seed=3), [torch.zeros(3), torch.ones(3)]
    moved_running = [t.to(device) for t in running]
    out = F.batch_norm(x, *running, weight, bias, training=True)
    expected = [out, *running, *torch.autograd.grad(out, (x, weight, bias), grad)]

    parts, grads = (t.detach().to(device).split([2, 5]) for t in (x, grad))
    weight, bias = weight.detach().to(device), bias.detach().to(device)
    counts = torch.tensor([8, 20], dtype=torch.int32, device=device)
    means, rstds = map(torch.stack, zip(*(torch.batch_norm_stats(part, 1e-5) for part in parts), strict=True))
    moments = torch.batch_norm_gather_stats_with_counts(parts[0], means, rstds, *moved_running, 0.1, 1e-5, counts)
    out = torch.cat([torch.batch_norm_elemt(part, weight, bias, *moments, 1e-5) for part in parts])

    pairs = list(zip(grads, parts, strict=True))
    own_sums = [torch.batch_norm_backward_reduce(*pair, *moments, weight, True, True, True) for pair in pairs]
    plain, centred, grad_weight, grad_bias = map(torch.add, *own_sums)
    grad_x = torch.cat(
        [torch.batch_norm_backward_elemt(*pair, *moments, weight, plain, centred, counts) for pair in pairs]
    )
    actual = [out, *moved_running, grad_x, grad_weight, grad_bias]
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-5)
