"""Helpers for the tests of torch.compile."""

import contextlib

import pytest
import torch
import torch_mydev
from cpu_reference import assert_matches_cpu
from torch._inductor.utils import run_and_get_code


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def assert_compiled_matches_cpu(function, *arguments, rtol=1e-4, atol=1e-4, **options):
    """Compiled on the device against eager on the CPU, gradients too. Returns the generated code."""
    compiled = torch.compile(function, **{"fullgraph": True, **options})
    versions = iter([function, compiled])  # The CPU runs first.

    def compare():
        assert_matches_cpu(lambda *moved: next(versions)(*moved), *arguments, rtol=rtol, atol=atol)

    return "\n".join(run_and_get_code(compare)[1])


@contextlib.contextmanager
def counted():
    """A dictionary that ends up with what the simulator counted meanwhile."""
    torch.mydev.synchronize()
    before, counts = torch_mydev.sim.counters(), {}
    yield counts
    torch.mydev.synchronize()
    counts.update({name: total - before[name] for name, total in torch_mydev.sim.counters().items()})
