"""Comparing the device with the CPU."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def noise(*shape, dtype=torch.float32, seed=0):
    """Seeded values on the CPU."""
    generator = torch.Generator().manual_seed(seed)
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.5
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.randint(-9 if dtype.is_signed else 0, 10, shape, generator=generator).to(dtype)
    return torch.randn(shape, dtype=dtype, generator=generator)


def to_device(tensor, device):
    """A copy with the same strides and storage offset, which `to` would normalise."""
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(device, copy=True)
    moved = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    moved = moved.conj() if tensor.is_conj() else moved
    moved = moved._neg_view() if tensor.is_neg() else moved
    return moved.detach().requires_grad_(tensor.requires_grad)


def assert_matches_cpu(function, *arguments, device="mydev:0", **tolerance):
    """Calls `function` on copies of the CPU `arguments` on both devices, and compares results and gradients."""

    def run(target):
        moved = tree_map_only(torch.Tensor, lambda tensor: to_device(tensor, target), arguments)
        results = [leaf for leaf in tree_leaves(function(*moved)) if leaf is not None]
        inputs = [leaf for leaf in tree_leaves(moved) if getattr(leaf, "requires_grad", False)]
        outputs = [result for result in results if getattr(result, "requires_grad", False)]
        if inputs:
            weights = [noise(*output.shape, dtype=output.dtype, seed=99).to(target) for output in outputs]
            results += torch.autograd.grad(outputs, inputs, weights)
        return results

    expected, actual = run("cpu"), run(device)
    assert {result.device for result in actual if isinstance(result, torch.Tensor)} <= {torch.device(device)}
    torch.testing.assert_close(actual, expected, check_device=False, equal_nan=True, **tolerance)
