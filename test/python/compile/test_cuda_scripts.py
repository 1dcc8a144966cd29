"""What scripts written for CUDA do inside and around torch.compile."""

import re

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_compiled_matches_cpu, fresh_dynamo  # noqa: F401
from cpu_reference import noise
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from torch_mydev._compat import inductor_setting
from torch_mydev.compile.switches import IGNORED

# What changes the program, or asks for a profiler, on CUDA too.
NOT_TUNING = ("TESTING_ONLY", "proton")


def decode_step(x, weight, scale):
    hidden = F.layer_norm(F.linear(x, weight), (48,), scale)
    return hidden.softmax(-1) @ weight, weight.sum(0), weight.sum(1), scale.sort().values.cos(), x.sin()


def decode_inputs():
    return [noise(*shape, seed=seed).requires_grad_() for seed, shape in enumerate([(1, 40), (48, 40), (48,)])]


def switches_for_cuda():
    names = [name for name in config.get_config_copy() if name.startswith("triton.")]
    flags = [name for name in names if isinstance(inductor_setting(name), bool)]
    flipped = {name: not inductor_setting(name) for name in flags if not any(word in name for word in NOT_TUNING)}
    others = ["force_shape_pad", "benchmark_combo_kernel", "max_autotune_pointwise", "decompose_mem_bound_mm"]
    return flipped | {name: True for name in (*IGNORED, *others) if name in config.get_config_copy()}


@pytest.mark.parametrize("way", ["config", "options", "mode"])
def test_switches_for_cuda_neither_crash_nor_take_products_from_our_kernels(way):
    switches = switches_for_cuda()
    options = {"config": {}, "options": {"options": switches}, "mode": {"mode": "max-autotune"}}[way]
    # As global settings, this one and the C++ wrapper exclude each other on CUDA too.
    with config.patch(switches | {"triton.cudagraph_or_error": False} if way == "config" else {}):
        code = assert_compiled_matches_cpu(decode_step, *decode_inputs(), **options)
    assert len(re.findall(r"extern_kernels\.(add)?mm\(", code)) >= 4


def test_a_switch_still_reaches_a_graph_on_the_cpu():
    seen = []
    options = {"coordinate_descent_tuning": True}
    with config.patch(post_grad_custom_post_pass=lambda graph: seen.append(config.coordinate_descent_tuning)):
        for device in "cpu", "mydev":
            torch.compile(torch.mm, options=options)(*torch.ones(2, 20, 20, device=device))
    assert seen == [True, False]


def test_branches_and_loops_on_values_compile(device):
    def program(x):
        x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x @ x, (x,))
        return torch.while_loop(lambda x: x.abs().sum() < 500, lambda x: (x * 2,), (x,))[0]

    compiled = torch.compile(program, fullgraph=True)
    for x in noise(6, 6).abs(), -noise(6, 6).abs():
        torch.testing.assert_close(compiled(x.to(device)).cpu(), program(x))


@pytest.mark.parametrize("spelling", ["accelerator", "mydev"])
def test_work_on_a_side_stream_is_ordered_by_its_waits(device, spelling):
    side = torch.Stream(device) if spelling == "accelerator" else torch.mydev.Stream()

    def overlap(x):
        main = torch.accelerator.current_stream()
        doubled = x * 2
        side.wait_stream(main)
        with side if spelling == "accelerator" else torch.mydev.stream(side):
            product = (doubled @ x).sin()
        main.wait_stream(side)
        getattr(torch, spelling).synchronize()
        return product + doubled

    x, before = noise(8, 8), torch.mydev.current_stream()
    result, _ = run_and_get_code(torch.compile(overlap, fullgraph=True), x.to(device))
    torch.testing.assert_close(result.cpu(), (x * 2 @ x).sin() + x * 2, rtol=1e-4, atol=1e-4)
    assert torch.mydev.current_stream() == before


def test_a_streams_handle_is_read_at_a_graph_break(device):
    side = torch.mydev.Stream()

    def handle(x):
        with torch.mydev.stream(side):
            return x + 1, torch.mydev.current_stream().mydev_stream, torch.mydev.current_stream().stream_id

    _, *names = torch.compile(handle, backend="aot_eager")(torch.ones(2, device=device))
    assert names == [side.mydev_stream, side.stream_id]


def test_questions_about_the_device_do_not_break_the_graph(device):
    def ask(x):
        answers = torch.mydev.is_available(), torch.mydev.is_bf16_supported(), torch.mydev.current_device() == 0
        return x + sum(answers) + torch.mydev.device_count()

    x = torch.zeros(1, device=device)
    assert torch.compile(ask, fullgraph=True, backend="aot_eager")(x).item() == 3 + torch.mydev.device_count()
