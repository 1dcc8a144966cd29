"""Runs one of the host engine's own kernels between guard bytes, and compares it with float64."""

import ctypes

import torch

EPSILON = torch.finfo(torch.float32).eps
# These bytes are NaNs, so a read past an operand or an element left unwritten shows in the result.
GUARD = 0xFF
GUARD_ELEMENTS = 67
# The allocator rounds sizes up to a multiple of this, and the rest of a result's block is its guard.
BLOCK_BYTES = 512


def wide(*sizes):
    """Of either sign, spread over twelve orders of magnitude, and a tenth of them zero."""
    return torch.randn(sizes) * 10 ** torch.empty(sizes).uniform_(-6, 6) * (torch.rand(sizes) > 0.1)


def spoiled(tensor):
    """With both infinities and a NaN. The ends are where masked vectors and padding are."""
    flat = tensor.flatten().clone()
    flat[[0, -1, torch.randint(len(flat), ()).item()]] = flat.new_tensor([torch.inf, -torch.inf, torch.nan])
    return flat.view_as(tensor)


def column_major(tensor):
    return tensor.mT.contiguous().mT


def between_guards(tensor):
    """A misaligned copy on the device with the same strides, and the guards on its two sides."""
    edge = GUARD_ELEMENTS * tensor.itemsize
    memory = torch.full([tensor.nbytes + 2 * edge], GUARD, dtype=torch.uint8, device="mydev")
    copy = memory.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), GUARD_ELEMENTS).copy_(tensor)
    return copy, [memory[:edge], memory[-edge:]]


def as_list(result):
    return [tensor for tensor in (result if isinstance(result, tuple) else [result]) if tensor is not None]


def run_our_kernel(function, *arguments):
    """The results, on the CPU. Fails if ATen computed them, or if anything beside them was written."""
    placed = [between_guards(x) if torch.is_tensor(x) else (x, []) for x in arguments]
    operands = [operand for operand, _ in placed]
    tensors = [operand for operand in operands if torch.is_tensor(operand)]

    def fresh(results):
        return [(r.data_ptr(), r.nbytes) for r in results if r.nbytes and not any(r is x for x in tensors)]

    # A rehearsal finds the blocks that the results get, and leaves them full of guard bytes.
    rehearsal = as_list(function(*operands))
    blocks = fresh(rehearsal)
    for address, size in blocks:
        ctypes.memset(address, GUARD, size + -size % BLOCK_BYTES)
    del rehearsal
    for operand, argument in zip(tensors, filter(torch.is_tensor, arguments), strict=True):
        operand.copy_(argument)

    before = torch.ops.mydev._host_kernel_calls()
    results = as_list(function(*operands))
    assert torch.ops.mydev._host_kernel_calls() > before, "ATen ran, not our kernel"
    assert fresh(results) == blocks
    for address, size in blocks:
        assert set(ctypes.string_at(address + size, -size % BLOCK_BYTES)) <= {GUARD}, "wrote past a result"
    assert all(guard.cpu().eq(GUARD).all() for _, guards in placed for guard in guards), "wrote beside an operand"
    return [result.cpu() for result in results]


def in_float64(function, *arguments, change=lambda x: x):
    return as_list(function(*(change(x.double()) if torch.is_tensor(x) else x for x in arguments)))


def assert_within(ours, exact, magnitude, roundings):
    """Each element is within so many roundings of its own magnitude. Infinities and NaNs are in the same places."""
    assert ours.shape == exact.shape
    finite = exact.isfinite()
    torch.testing.assert_close(ours[~finite].double(), exact[~finite], rtol=0, atol=0, equal_nan=True)
    errors = ((ours - exact).abs() / (EPSILON * magnitude + torch.finfo(torch.float32).tiny))[finite]
    assert (errors <= roundings).all(), f"off by {errors.max():.3g} roundings"


def check_sum_of_products(function, *arguments, roundings=16):
    """An element's magnitude is the sum of its own terms' sizes, so a large value elsewhere excuses nothing."""
    magnitudes = in_float64(function, *arguments, change=lambda x: x.nan_to_num(0, 0, 0).abs())
    sides = run_our_kernel(function, *arguments), in_float64(function, *arguments), magnitudes
    for ours, exact, magnitude in zip(*sides, strict=True):
        assert_within(ours, exact, magnitude, roundings)
