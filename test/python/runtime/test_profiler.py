import json

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

ACTIVITIES = [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]


def work(device):
    with torch.mydev.nvtx.range("step {}", 1):
        x = torch.ones(1024).to(device)
        return (x + x).cpu()


def test_the_table_shows_ops_ranges_and_device_memory(device):
    with profile(activities=ACTIVITIES, profile_memory=True) as profiler:
        work(device)
    rows = {row.key: row for row in profiler.key_averages()}
    assert rows["aten::add"].device_memory_usage == 4096 and "step 1" in rows
    assert "MYDEV Mem" in profiler.key_averages().table()


@pytest.mark.cuda_engine
def test_kernels_and_copies_are_timed_and_tied_to_their_ops(device, tmp_path):
    work(device)
    with profile(activities=ACTIVITIES) as profiler:
        work(device)
    (add,) = (event for event in profiler.events() if event.name == "aten::add")
    assert len(add.kernels) == 1 and add.device_time_total > 0
    assert "Memcpy HtoD" in profiler.key_averages().table()

    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    timeline = sorted(
        (event for event in events if event.get("cat") in ("kernel", "gpu_memcpy")), key=lambda e: e["ts"]
    )
    assert [event["name"] for event in timeline] == ["Memcpy HtoD", add.kernels[0].name, "Memcpy DtoH"]


@pytest.mark.cuda_engine
def test_a_cpu_only_profile_times_no_kernels(device):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        work(device)
    assert not any(event.kernels or "Memcpy" in event.name for event in profiler.events())
