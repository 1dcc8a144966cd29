"""The main loop of reductions, in the SASS for sm_90. These are not times. `-s` prints the figures."""

import re

import pytest
import torch
from sass import Sass
from torch_mydev import kernels

pytestmark = pytest.mark.simulator


def vectors_in_flight(instructions):
    """How many 16-byte loads are issued before anything reads what one of them loads."""
    awaited, count = set(), 0
    for instruction in instructions:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", instruction)]
        if awaited.intersection(registers[1:]):
            break
        if "LDG.E.128" in instruction:
            awaited.update(range(registers[0], registers[0] + 4))
            count += 1
    return count


@pytest.mark.parametrize(
    ("reduce", "dtype", "op", "arithmetic", "most"),
    [
        (torch.sum, torch.float32, "SumOp<float,false>", "FADD", 25),
        (torch.var, torch.bfloat16, "VarianceOp<float>", "FFMA", 70),
    ],
)
def test_four_loads_are_in_flight_and_each_takes_few_instructions(device, reduce, dtype, op, arithmetic, most):
    reduce(torch.ones(8, dtype=dtype, device=device))
    element = {torch.float32: "float", torch.bfloat16: "BFloat16"}[dtype]
    start = re.compile(rf"reduce<{op},int32_t,\d,\d+,SlotList<Slot<0,{element}>")
    code = Sass(*next(use for use in kernels.used_kernels() if start.match(use[1])), 90)
    turn = code.loop_turn(arithmetic, "LDG")
    print(f"\n{op}: {turn.total() / 4} instructions for 16 bytes")
    assert vectors_in_flight(code.instructions) == turn["LDG"] == 4
    assert turn.total() <= 4 * most and turn["MUFU"] <= 1
