"""Eager launches of Triton's kernels."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sample_kernels import copy_tile_kernel, scale, scale_kernel, tl, triton
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.cuda_engine


@pytest.fixture
def x(device):
    return torch.arange(100.0).to(device)


def test_a_kernel_takes_views_and_empty_tensors(x):
    assert scale(x[4:]).tolist() == list(range(8, 200, 2))
    assert scale(x[:0]).tolist() == []


def test_every_kind_of_argument_arrives(x):
    @triton.jit
    def keep(out, flag, small: tl.int8, absent, big, half: tl.float16, brain: tl.bfloat16, huge, one, nested, bits):
        values = (
            flag,
            small,
            big,
            half,
            brain,
            huge,
            one,
            tl.load(nested[0] + nested[1][0]),
            nested[1][2],
            tl.load(bits),
        )
        for i in tl.static_range(10):
            tl.store(out + i, values[i])

    out, bits = x.new_empty(10, dtype=torch.float64), triton.reinterpret(x[1:], tl.int32)
    keep[(1,)](out, True, -5, None, 2**63, 1.5, -2.5, 1e300, 1, (x, (7, None, 0.25)), bits)
    assert out.tolist() == [1, -5, 2**63, 1.5, -2.5, torch.inf, 1, 7, 0.25, 0x3F800000]


def test_a_kernel_reads_pinned_memory(x):
    out = torch.empty_like(x)
    scale_kernel[(2,)](torch.ones(100).pin_memory(), out, 3.0, 100, BLOCK=64)
    assert out.tolist() == [3] * 100


def test_a_kernel_is_queued_on_the_current_stream_and_captured_there(x):
    scale(x)
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        out = scale(x)
    for value in 1, 4:
        x.fill_(value)
        graph.replay()
        assert out.tolist() == [2 * value] * 100


@pytest.mark.devices(2)
def test_a_kernel_runs_on_the_current_device(x):
    other = x.to("mydev:1")
    with pytest.raises(ValueError, match=r"'source': it is on mydev:1.*with torch.mydev.device\(1\)"):
        scale(other)
    with torch.mydev.device(1):
        assert torch.equal(scale(other).cpu(), 2 * x.cpu())


def test_bad_launches_are_named(x):
    with pytest.raises(ValueError, match=r"scale_kernel\(\) cannot take the argument 'target': it is on cpu.*Move it"):
        scale_kernel[(2,)](x, x.cpu(), 2.0, 100, BLOCK=64)
    with pytest.raises(ValueError, match="it is on meta"):
        scale_kernel[(2,)](x, x.to("meta"), 2.0, 100, BLOCK=64)
    for grid in (-1,), (1, 2**16):
        with pytest.raises(RuntimeError, match=r"scale_kernel.*the grid is"):
            scale_kernel[grid](x, x, 2.0, 100, BLOCK=64)
    with pytest.raises(TypeError, match="'float' object cannot be interpreted as an integer"):
        scale_kernel[(100 / 64,)](x, x, 2.0, 100, BLOCK=64)


def test_autotuning_restores_what_it_is_told_to(x):
    configs = [triton.Config({"BLOCK": size}) for size in (64, 128)]
    tuned = triton.autotune(configs, key=["count"], restore_value=["target"])(scale_kernel)
    tuned[lambda chosen: (triton.cdiv(100, chosen["BLOCK"]),)](x, x, 2.0, 100)
    assert x.tolist() == list(range(0, 200, 2))
    assert all(0 < median < torch.inf for median, *_ in tuned.configs_timings.values())


def test_a_compiled_kernel_is_launched_by_itself_and_tells_its_resources(x):
    compiled = scale_kernel.warmup(x, x, 2.0, 100, BLOCK=64, grid=(1,))
    compiled[(2, 1, 1)](x, x, 3.0, 100)
    assert x.tolist() == list(range(0, 300, 3))
    assert compiled.n_regs > 0 and compiled.n_spills == 0
    properties = triton.runtime.driver.active.utils.get_device_properties(0)
    assert properties["multiprocessor_count"] == torch.mydev.get_device_properties(0).multi_processor_count
    assert properties["max_shared_mem"] == torch.mydev.get_device_properties(0).shared_memory_per_block_optin


def test_launch_hooks_and_the_profiler_see_a_launch(x):
    scale(x)
    seen = []

    def hook(launch):
        seen.append(launch.get()["name"])

    triton.knobs.runtime.launch_enter_hook.add(hook)
    with torch.profiler.profile() as profile:
        scale(x)
        torch.mydev.synchronize()
    triton.knobs.runtime.launch_enter_hook.remove(hook)
    assert seen == ["scale_kernel"]
    assert "scale_kernel" in [event.name for event in profile.events()]


def test_tensor_descriptors_are_made_on_the_host_or_the_device(device):
    @triton.jit
    def describe_and_copy(source, target):
        tile = tl.make_tensor_descriptor(source, [20, 40], [40, 1], [16, 32]).load([8, 16])
        tl.make_tensor_descriptor(target, [16, 32], [32, 1], [16, 32]).store([0, 0], tile + 1)

    source = torch.arange(800.0).view(20, 40).to(device)
    first, second = source.new_empty(2, 16, 32)
    copy_tile_kernel[(1,)](*(TensorDescriptor.from_tensor(each, [16, 32]) for each in (source, first)))
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    describe_and_copy[(1,)](source, second)
    expected = torch.nn.functional.pad(source.cpu()[8:, 16:], (0, 8, 0, 4)) + 1
    assert torch.equal(first.cpu(), expected) and torch.equal(second.cpu(), expected)


def test_a_cooperative_grid_can_wait_for_all_of_its_blocks(device):
    @triton.jit
    def meet(arrived, out):
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < tl.num_programs(0):
            pass
        tl.store(out + tl.program_id(0), tl.atomic_add(arrived, 0))

    arrived, out = torch.zeros(2, 4, dtype=torch.int32, device=device)
    meet[(4,)](arrived, out, launch_cooperative_grid=True)
    assert out.tolist() == [4] * 4


@pytest.mark.slow
def test_the_manuals_code_runs(tmp_path):
    """From a file, since Triton reads a kernel's source."""
    page = (Path(__file__).parents[3] / "docs/triton.md").read_text()
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)))
    subprocess.run([sys.executable, tmp_path / "page.py"], check=True)
