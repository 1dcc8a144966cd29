"""Prints docs/operators.md from the dispatcher and the last conformance run on each engine."""

import textwrap

import torch
import torch_mydev  # noqa: F401
from known_failures import KNOWN_FAILURES

from conformance import checks, test_opinfo
from conformance.op_states import classify
from conformance.results import compiled_summary, read_results, report_path, summary

STATES = {
    "fallback": "At least one overload runs on the CPU, with copies. `torch.mydev.fallback_counts()` counts the calls.",
    "kernel": "Registered by us. It launches our kernels, itself or through other ops, or only changes metadata.",
    "composed": "PyTorch composes every other op that the CPU has for dense tensors from those above.",
}
PAGE = """\
# Operators

`make conformance` writes this page. The CUDA engine's figures are from [the simulator](simulator.md).

## Conformance

Each entry of PyTorch {version}'s OpInfo database that the CPU and CUDA both support is compared with the CPU, on up to
{samples} seeded samples in float32 and {other_samples} in the other dtypes. An entry passes when all of these agree:

- values, dtypes and strides, and the values again from non-contiguous and from misaligned inputs;
- the in-place form, and `out=` both strided and resized;
- gradients, in float32 and complex64, and the entry's error inputs, in float32.

The tolerance, relative and absolute, is {tolerance} for values ({half} in float16, {brain} in bfloat16) and {gradient}
for gradients; integers are exact. A result also passes if it is that close to the CPU's float64 result. Random and
uninitialised results are compared by shape and dtype alone. Under `torch.compile`, the values of each float32 entry's
largest sample are compared.

### CUDA engine

{sim}

{compiled_sim}

### Host engine

Its [fallback](engines.md#the-fallback) runs ATen's CPU kernels on aliases, with no copy, and is not counted. OpInfo's
samples are too small to reach most loops of our own kernels, eager or compiled, so these figures mostly compare ATen
with itself: they cover dispatch, layouts and errors. The kernels have
[their own tests against float64](testing.md#accuracy).

{host}

{compiled_host}

## Known failures

They are strict xfails in `test/python/support/known_failures.py`.

| Tests | Engines | Reason |
|---|---|---|
{failures}

## Ops on the CUDA engine
"""


def failure_rows():
    tests_of = {}
    for test, failure in KNOWN_FAILURES.items():
        if test.startswith("test_entry["):
            tests_of.setdefault(failure, []).append(f"`{test.removeprefix('test_entry[').removesuffix(']')}`")
    return [f"| {', '.join(tests)} | {', '.join(f.engines)} | {f.reason} |" for f, tests in tests_of.items()]


print(
    PAGE.format(
        version=torch.__version__.partition("+")[0],
        samples=test_opinfo.FLOAT32_SAMPLES,
        other_samples=test_opinfo.OTHER_SAMPLES,
        tolerance=checks.FULL_PRECISION_TOLERANCE,
        half=checks.TOLERANCE[torch.float16],
        brain=checks.TOLERANCE[torch.bfloat16],
        gradient=checks.GRADIENT_TOLERANCE,
        sim=summary(read_results(report_path("sim"))),
        host=summary(read_results(report_path("host"))),
        compiled_sim=compiled_summary(report_path("sim", compiled=True)),
        compiled_host=compiled_summary(report_path("host", compiled=True)),
        failures="\n".join(failure_rows()),
    ),
    end="",
)
ops = classify()
for state, meaning in STATES.items():
    names = [f"`{op}`" for op, own in ops.items() if own == state]
    print(f"\n### {state.capitalize()} ({len(names)})\n\n{meaning}")
    if state != "composed":
        print(f"\n{textwrap.fill(' '.join(names), 120)}")
