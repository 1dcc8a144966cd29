"""torch.mydev and torch.accelerator: devices, memory, seeds and the names of torch.cuda."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from memory_baseline import settle_memory

MIB = 1 << 20


@pytest.fixture
def last():
    return torch.mydev.device_count() - 1


def documented_names(heading):
    text = (Path(__file__).parents[3] / "docs" / "moving-from-cuda.md").read_text()
    rows = text.split(f"### {heading}\n")[1].split("\n#")[0].splitlines()
    return {name for row in rows if row.startswith("|") for name in re.findall(r"`(\w+)`", row.split("|")[1])}


def test_the_manual_gives_the_true_state_of_every_public_name_of_torch_cuda():
    present, absent = documented_names("Present"), documented_names("Absent")
    assert set(torch.cuda.__all__) - present - absent == set()
    assert {name for name in present | absent if hasattr(torch.mydev, name)} == present


def test_a_device_can_be_named_in_every_way(last):
    for name in (last, f"mydev:{last}", torch.device("mydev", last)):
        with torch.mydev.device(name):
            assert torch.mydev.current_device() == torch.accelerator.current_device_index() == last
            assert torch.empty(1, device="mydev").device == torch.device("mydev", last)
        assert torch.mydev.current_device() == 0
    with torch.mydev.device_of(torch.empty(1).mydev(last)), torch.mydev.device_of(torch.empty(1)):
        assert torch.mydev.current_device() == last
    with pytest.raises(ValueError, match="Expected a mydev device, but got: cpu"):
        torch.mydev.set_device("cpu")


def test_each_thread_has_its_own_current_device(last):
    def work(index):
        torch.mydev.set_device(index)
        return (torch.ones(2, device="mydev") + 1).device.index

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(last + 1))) == list(range(last + 1))
    assert torch.mydev.current_device() == 0


def test_an_absent_ordinal_raises_with_the_cure(last):
    absent = last + 1
    for use in (
        torch.mydev.set_device,
        torch.mydev.Stream,
        torch.mydev.synchronize,
        torch.mydev.memory_allocated,
        torch.mydev.get_rng_state,
        torch.accelerator.set_device_index,
        lambda index: torch.Generator(f"mydev:{index}"),
        lambda index: torch.ones(1, device=f"mydev:{index}"),
        lambda index: torch.ones(1).to(f"mydev:{index}"),
    ):
        with pytest.raises(RuntimeError, match=f"there is no mydev:{absent}.*MYDEV_DEVICE_COUNT"):
            use(absent)
    assert torch.ones(1, device="mydev").device.index == 0


def test_mydev_is_the_accelerator(device):
    assert torch.accelerator.is_available() and torch.accelerator.current_accelerator() == torch.device("mydev")
    assert torch.accelerator.device_count() == torch.mydev.device_count()
    assert torch.get_device_module(device) is torch.mydev
    assert torch.float16 in torch.accelerator.get_device_capability()["supported_dtypes"]
    assert torch.nn.Linear(1, 1).mydev().weight.is_mydev and not torch.ones(1).is_mydev


def test_properties_tell_devices_apart(last):
    all_properties = [torch.mydev.get_device_properties(index) for index in range(last + 1)]
    assert len({properties.uuid for properties in all_properties}) == last + 1
    assert all_properties[0].total_memory == torch.mydev.mem_get_info(0)[1] > 0
    assert (torch.mydev.get_device_capability() >= (7, 5)) == (torch.mydev.engine() != "host")
    assert not torch.mydev.can_device_access_peer(0, 0)


def test_statistics_follow_allocations(last):
    settle_memory()
    torch.mydev.empty_cache()
    torch.mydev.reset_peak_memory_stats(last)
    allocated, reserved = torch.mydev.memory_allocated(last), torch.mydev.memory_reserved(last)
    block = torch.empty(32 * MIB - 1, dtype=torch.uint8, device=f"mydev:{last}")
    assert torch.mydev.memory_allocated(last) == torch.accelerator.memory_allocated(last) == allocated + 32 * MIB
    assert torch.mydev.memory_stats(last)["requested_bytes.large_pool.current"] >= block.nbytes
    assert re.search(r"Allocated memory +\d+ MiB", torch.mydev.memory_summary(last))
    del block
    assert torch.mydev.memory_allocated(last) == allocated
    assert torch.mydev.max_memory_allocated(last) == allocated + 32 * MIB
    torch.mydev.empty_cache()
    assert torch.mydev.memory_reserved(last) == reserved


def test_the_memory_fraction_limits_allocations(last):
    settle_memory()
    torch.mydev.empty_cache()
    allowed = torch.mydev.memory_reserved(last) + 8 * MIB
    torch.mydev.set_per_process_memory_fraction(allowed / torch.mydev.mem_get_info(last)[1], last)
    try:
        with pytest.raises(torch.OutOfMemoryError, match="set_per_process_memory_fraction allows"):
            torch.empty(allowed + MIB, dtype=torch.uint8, device=f"mydev:{last}")
        assert torch.empty(4 * MIB, dtype=torch.uint8, device=f"mydev:{last}").nbytes == 4 * MIB
    finally:
        torch.mydev.set_per_process_memory_fraction(1.0, last)
    with pytest.raises(ValueError, match="from 0 to 1"):
        torch.mydev.set_per_process_memory_fraction(1.5)


def test_pinned_memory_is_recognised_and_counted():
    before = torch.mydev.host_memory_stats()["active_bytes.allocated"]
    pinned = torch.arange(1024.0).pin_memory()
    assert pinned.is_pinned() and pinned[5:].is_pinned() and not pinned.clone().is_pinned()
    assert torch.mydev.host_memory_stats()["active_bytes.allocated"] == before + 4096


def test_resizing_a_storage_keeps_its_start_and_its_device(last):
    x = torch.arange(4, dtype=torch.uint8).mydev(last)
    x.untyped_storage().resize_(5000)
    assert (x.tolist(), x.untyped_storage().device) == ([0, 1, 2, 3], x.device)
    settle_memory()
    before = torch.mydev.memory_allocated(last)
    x.untyped_storage().resize_(0)
    assert torch.mydev.memory_allocated(last) == before - 5120


def test_generator_state_is_cudas_seed_and_offset(last):
    torch.manual_seed(-2)
    assert [state.view(torch.int64).tolist() for state in torch.mydev.get_rng_state_all()] == [[-2, 0]] * (last + 1)
    torch.mydev.set_rng_state(torch.tensor([9, 40]).view(torch.uint8), last)
    generator = torch.mydev.default_generators[last]
    assert (generator.initial_seed(), generator.get_offset()) == (9, 40)
    with pytest.raises(RuntimeError, match="wrong size"):
        torch.mydev.set_rng_state(torch.get_rng_state())


def test_fork_rng_restores_the_devices_numbers(device):
    with torch.random.fork_rng(devices=[0], device_type="mydev"):
        inside = torch.rand(8, device=device).tolist()
    assert torch.rand(8, device=device).tolist() == inside != torch.rand(8, device=device).tolist()


def test_a_generator_of_another_device_is_refused(device):
    with pytest.raises(RuntimeError, match="'mydev' device type for generator but found 'cpu'"):
        torch.rand(2, device=device, generator=torch.Generator())


def test_the_amp_namespace_fills_in_the_device():
    from torch.mydev.amp import GradScaler, autocast

    with autocast(dtype=torch.bfloat16):
        assert torch.is_autocast_enabled("mydev") and torch.get_autocast_dtype("mydev") == torch.bfloat16
    assert GradScaler is torch.mydev.amp.GradScaler and GradScaler(init_scale=4.0).get_scale() == 4


def test_the_tf32_and_attention_switches_answer_to_both_names():
    assert torch.backends.mydev.matmul is torch.backends.cuda.matmul
    assert torch.backends.mydev.enable_flash_sdp is torch.backends.cuda.enable_flash_sdp
