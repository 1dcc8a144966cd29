"""Each family of CUDA kernels against the CPU's float64, on values of many magnitudes and with infinities.

Operands lie off their alignment between guards of NaN, so a stray read spoils the result and a stray write is seen. In
strict mode the simulator also faults on any access outside a result.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise

pytestmark = pytest.mark.cuda_engine

GUARD = 67


class Family(NamedTuple):
    kernel: str
    function: Callable
    shapes: list[tuple[int, ...]]
    # A linear op's error is measured against the same op of absolute values; another's against its largest result.
    linear: bool = True
    # Where an infinity has one right outcome. Gradients are then left out, unless the op is linear.
    infinities: bool = True


def places(size, *shape, device):
    return torch.randint(size, shape, generator=torch.Generator().manual_seed(1)).to(device)


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def sample_grid(x):
    # Sixteenths, which every dtype holds.
    return F.grid_sample(x, places(40, 2, 6, 7, 2, device=x.device).sub(20).to(x.dtype) / 16, align_corners=True)


def bags(table):
    return F.embedding_bag(places(9, 30, 5, device=table.device), table, mode="sum")


FAMILIES = {
    "add": Family("elementwise", torch.add, [(37, 130), (130,)]),
    "multiply": Family("elementwise", lambda a, b: a * b.t(), [(40, 64), (64, 40)]),
    "gelu": Family("elementwise", F.gelu, [(1001,)], linear=False, infinities=False),
    "transpose": Family("transpose", lambda x: x.t().contiguous(), [(45, 70)]),
    "cat": Family("copy_pieces", lambda *parts: torch.cat(parts, 1), [(5, 33), (5, 1), (5, 64)]),
    "long sum": Family("reduce", lambda x: x.sum(1), [(3, 20_000)]),
    "column mean": Family("reduce", lambda x: x.mean(0), [(900, 37)]),
    "amax": Family("reduce", lambda x: x.amax(1), [(9, 700)], linear=False),
    "variance": Family("reduce", lambda x: x.std(1), [(5, 3000)], linear=False),
    "cumsum": Family("scan", lambda x: x.cumsum(1), [(3, 5000)]),
    "sort": Family("merge_runs", lambda x: x.sort(stable=True).values, [(2, 5000)], linear=False),
    "softmax": Family("softmax_rows", lambda x: x.softmax(1), [(9, 1030)], linear=False),
    "column log_softmax": Family(
        "softmax_teams", lambda x: x.log_softmax(0), [(130, 33)], linear=False, infinities=False
    ),
    "long column log_softmax": Family(
        "reduce", lambda x: x.log_softmax(0), [(2100, 9)], linear=False, infinities=False
    ),
    "layer norm": Family(
        "layer_norm_rows", lambda x, w, b: F.layer_norm(x, (300,), w, b), [(70, 300), (300,), (300,)], linear=False
    ),
    "batch norm": Family("normalize_sets", batch_norm, [(4, 6, 9, 9), (6,), (6,)], linear=False),
    "gemm": Family("gemm", torch.mm, [(70, 130), (130, 75)]),
    "split gemm": Family("gemm_reduce", torch.mm, [(20, 3000), (3000, 20)]),
    "gemv": Family("gemv", torch.mm, [(3, 2000), (2000, 70)]),
    "convolution": Family("gemm", lambda x, w: F.conv2d(x, w, stride=(1, 2)), [(2, 10, 9, 11), (12, 10, 3, 3)]),
    "transposed convolution": Family(
        "convolve_border", lambda x, w: F.conv_transpose2d(x, w, stride=(2, 1)), [(2, 10, 5, 6), (10, 12, 3, 3)]
    ),
    "depthwise": Family("convolve_direct", lambda x, w: F.conv2d(x, w, groups=6), [(2, 6, 9, 11), (6, 1, 3, 3)]),
    "average pool": Family("elementwise", lambda x: F.avg_pool2d(x, 3, 2, 1), [(2, 3, 11, 13)]),
    "max pool": Family("elementwise", lambda x: F.max_pool2d(x, 3, 2, 1), [(2, 3, 11, 13)], linear=False),
    "upsample": Family(
        "elementwise", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), [(2, 3, 7, 9)], infinities=False
    ),
    "grid sample": Family("elementwise", sample_grid, [(2, 3, 5, 9)], linear=False, infinities=False),
    "reflect": Family("elementwise", lambda x: F.pad(x, (2, 3, 1, 4), mode="reflect"), [(2, 3, 7, 9)]),
    "fold": Family("elementwise", lambda x: F.fold(x, (7, 8), 3), [(2, 18, 30)]),
    "embedding": Family("sort_tiles", lambda table: F.embedding(places(3, 900, device=table.device), table), [(5, 33)]),
    "embedding bag": Family("elementwise", bags, [(9, 33)]),
    "index_add": Family(
        "elementwise", lambda x, rows: x.index_add(0, places(7, 200, device=x.device), rows), [(7, 33), (200, 33)]
    ),
}


def widely(shape, dtype, seed, decades):
    """Magnitudes from 10^-decades to 10^decades."""
    return (noise(*shape, seed=seed) * 10 ** (noise(*shape, seed=seed + 50) * decades / 3).clamp(-decades, decades)).to(
        dtype
    )


def guarded(values, device):
    memory = F.pad(values.flatten(), (GUARD, GUARD), value=math.nan).to(device)
    return memory, memory[GUARD:-GUARD].view(values.shape)


def evaluate(function, operands, cotangent):
    operands = [operand.detach().requires_grad_(cotangent is not None) for operand in operands]
    out = function(*operands)
    return [out] if cotangent is None else [out, *torch.autograd.grad(out, operands, cotangent.to(out))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_results_and_gradients_are_within_rounding_of_float64(device, name, dtype):
    family = FAMILIES[name]
    decades = 0.7 if dtype == torch.float16 else 8 if family.linear else 1
    operands = [widely(shape, dtype, seed, decades) for seed, shape in enumerate(family.shapes)]
    cotangent = widely(family.function(*(x.double() for x in operands)).shape, dtype, 9, decades)
    check(family, operands, cotangent, device)
    if family.infinities:
        for position, operand in enumerate(operands[:2]):
            spoiled = operand.clone()
            spoiled.view(-1)[0], spoiled.view(-1)[-1] = math.inf, -math.inf
            changed = [*operands[:position], spoiled, *operands[position + 1 :]]
            if family.linear or position == 0:
                check(family, changed, cotangent if family.linear else None, device)


def check(family, operands, cotangent, device):
    memories, moved = zip(*(guarded(operand, device) for operand in operands), strict=True)
    before = [memory.cpu().view(torch.uint8) for memory in memories]
    with torch.profiler.profile() as profile:
        actual = [result.detach().cpu() for result in evaluate(family.function, moved, cotangent)]
    assert any(family.kernel in event.name for event in profile.events() if event.device_type.name != "CPU")
    assert all(torch.equal(memory.cpu().view(torch.uint8), old) for memory, old in zip(memories, before, strict=True))

    exact = [operand.double() for operand in operands]
    expected = [result.detach() for result in evaluate(family.function, exact, cotangent)]
    if family.linear:
        scales = evaluate(family.function, [x.abs().nan_to_num(posinf=0) for x in exact], cotangent.abs())
    else:
        scales = [result.nan_to_num(0, 0, 0).abs().max() for result in expected]
    limits = torch.finfo(operands[0].dtype)
    # A sum of float32 rounds at each step. Narrower types round their results, and what the backward pass keeps.
    steps = 16 if limits.bits == 32 else 1 if family.linear else 2
    for ours, theirs, scale in zip(actual, expected, scales, strict=True):
        finite = theirs.isfinite()
        torch.testing.assert_close(ours[~finite].double(), theirs[~finite], equal_nan=True)
        excess = (ours.double() - theirs).abs() / (limits.eps * (scale.detach() + limits.smallest_normal))
        assert excess[finite].le(steps).all(), f"off by {excess[finite].max():.1f} units"
