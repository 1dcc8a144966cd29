"""Memory statistics are the process's, so a test that compares two readings first lets earlier work's tensors go."""

import gc

import torch


def settle_memory():
    # autograd.grad() returns before a device's autograd thread has dropped the gradients, and synchronize() does not
    # wait for that. Each thread takes passes in turn, so a pass with no memory of its own leaves it holding none.
    for index in range(torch.mydev.device_count()):
        empty = torch.empty(0, device=f"mydev:{index}", requires_grad=True)
        empty.backward(empty.detach())
    gc.collect()
