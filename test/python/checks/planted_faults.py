"""Runs each kernel as it should be and then with its fault, and prints what strict mode says, as JSON.

A comment marks each line that the report must name. A fault ends a device, so each kernel has one of its own.
"""

import json
from pathlib import Path

import torch
import torch_mydev  # noqa: F401
import triton
import triton.language as tl
from packaging.version import Version

CUDA_SOURCE = Path(__file__).with_suffix(".cu").read_text()
BLOCKS, BLOCK = 4, tl.constexpr(128)
COUNT = 500
# Triton 3.9 puts the missing barrier before a release itself.
UNLOCK = tl.constexpr("acq_rel" if Version(triton.__version__) < Version("3.9") else "relaxed")


@triton.jit
def load_mask(RIGHT: tl.constexpr, x, out, state, count):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < count if RIGHT else None)  # load_mask: fault
    tl.store(out + at, values, mask=at < count)


@triton.jit
def put(place, values, mask):
    tl.store(place, values, mask=mask)  # helper_overrun: fault


@triton.jit
def helper_overrun(RIGHT: tl.constexpr, x, out, state, count):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    put(out + at, 1.0, at < count if RIGHT else at <= count)  # helper_overrun: fault


@triton.jit
def plain_sum(RIGHT: tl.constexpr, x, out, state, count):
    part = tl.load(x + tl.program_id(0))
    if RIGHT:
        tl.atomic_add(out, part)
    else:
        total = tl.load(out) + part  # plain_sum: fault
        tl.store(out, total)  # plain_sum: other


@triton.jit
def overlapping_tiles(RIGHT: tl.constexpr, x, out, state, count):
    at = tl.program_id(0) * (BLOCK if RIGHT else BLOCK - 1) + tl.arange(0, BLOCK)
    tl.store(out + at, tl.program_id(0), mask=at < count)  # overlapping_tiles: fault, other


@triton.jit
def scratch_barrier(RIGHT: tl.constexpr, x, out, state, count):
    at = tl.arange(0, BLOCK)
    if tl.program_id(0) == 0:
        tl.store(x + at, at + 1000)  # scratch_barrier: fault
        if RIGHT:
            tl.debug_barrier()
        tl.store(out + at, tl.load(x + BLOCK - 1 - at))  # scratch_barrier: other


@triton.jit
def early_unlock(RIGHT: tl.constexpr, x, out, state, count):
    at = tl.arange(0, BLOCK)
    while tl.atomic_cas(state, 0, 1) == 1:
        pass
    total = tl.load(out + at) + 1  # early_unlock: fault
    tl.store(out + at, total)  # early_unlock: other
    if RIGHT:
        tl.debug_barrier()
    tl.atomic_xchg(state, 0, sem="acq_rel" if RIGHT else UNLOCK)


@triton.jit
def missing_unlock(RIGHT: tl.constexpr, x, out, state, count):
    while tl.atomic_cas(state, 0, 1) == 1:  # missing_unlock: fault
        pass
    if RIGHT:
        tl.atomic_xchg(state, 0)


def triton_launcher(kernel):
    return lambda right, *arguments: kernel[(BLOCKS,)](right, *arguments)


def cuda_launcher(name):
    kernel = torch.mydev.compile_kernel(CUDA_SOURCE, name)
    return lambda right, *arguments: kernel(BLOCKS, BLOCK.value, (*arguments, right))


def report_of(launch, right):
    x, out = torch.arange(1.0, COUNT + 1).to("mydev"), torch.zeros(COUNT).to("mydev")
    launch(right, x, out, torch.zeros(1, dtype=torch.int32).to("mydev"), COUNT)
    try:
        torch.mydev.synchronize()
    except RuntimeError as error:
        return str(error)
    return ""


def main(names):
    reports = {}
    for device, name in enumerate(names):
        with torch.mydev.device(device):
            launch = triton_launcher(globals()[name]) if name in globals() else cuda_launcher(name)
            reports[name] = [report_of(launch, right) for right in (True, False)]
    print(json.dumps(reports))
