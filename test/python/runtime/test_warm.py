"""What the CUDA engine asks of the compiler and the driver at first use, and once it is warm."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from counting import count
from small_models import build
from torch_mydev import kernels

pytestmark = pytest.mark.simulator


def run_benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("family", ["gpt2", "resnet"])
def test_a_warm_training_step_allocates_nothing_from_the_driver_and_never_waits(device, family):
    model, inputs = build(family)
    model.to(device).train()
    inputs.pop("attention_mask", None)  # Transformers reads it back, on any device.
    inputs = {name: value.to(device) for name, value in inputs.items()}
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(**inputs)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    step()
    step()
    used = set(kernels.used_kernels())
    counts, idle = count(step), count(lambda: None)
    assert counts["launches"] > 50
    assert (counts["allocations"], counts["synchronizations"] - idle["synchronizations"]) == (0, 0)
    assert set(kernels.used_kernels()) == used


@pytest.mark.slow
def test_an_op_costs_the_host_little_more_than_a_tiny_cpu_op():
    rows = re.findall(r"^\| `.*` \| .* \| ([\d.]+) \|$", run_benchmark("dispatch", "x + x", "torch.mm(x, x)"), re.M)
    assert len(rows) == 2 and max(map(float, rows)) < 2


@pytest.mark.slow
def test_a_second_process_compiles_none_of_distilgpt2s_kernels():
    first, second = (
        list(map(int, row)) for row in re.findall(r"process \| (\d+) \| (\d+) ", run_benchmark("first_use"))
    )
    assert 20 < first[0] <= 36 and first[1] == 0
    assert second == [0, first[0]]
