"""Triton kernels that several test files launch."""

import pytest
import torch

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def scale_kernel(source, target, factor, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, factor * tl.load(source + at, mask=at < count), mask=at < count)


@triton.jit
def copy_tile_kernel(source, target):
    target.store([0, 0], source.load([8, 16]) + 1)


def scale(x, factor=2.0):
    out = torch.empty_like(x)
    scale_kernel[(triton.cdiv(x.numel(), 64),)](x, out, factor, x.numel(), BLOCK=64)
    return out
