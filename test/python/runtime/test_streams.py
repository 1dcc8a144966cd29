import pytest
import torch


def test_a_stream_context_sets_and_restores_stream_and_device():
    last = torch.mydev.device_count() - 1
    side = torch.mydev.Stream(last, priority=-1)
    for context in (torch.mydev.stream(side), side):
        with context:
            assert torch.mydev.current_stream() == torch.accelerator.current_stream() == side
            assert torch.mydev.current_device() == last
        assert torch.mydev.current_stream(last) == torch.mydev.default_stream(last)
        assert torch.mydev.current_device() == 0
    assert (side.priority, torch.mydev.Stream().priority) == (-1, 0)


def test_events_time_the_work_between_them(device):
    start, end = (torch.mydev.Event(enable_timing=True) for _ in range(2))
    assert isinstance(start, torch.mydev.Event) and start.query()
    start.record()
    torch.ones(4096, device=device).add_(1)
    end.record()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        start.elapsed_time(torch.mydev.current_stream().record_event())


def test_backward_follows_the_streams_of_the_forward_pass(device):
    x = torch.ones(64, device=device, requires_grad=True)
    side = torch.mydev.Stream()
    side.wait_stream(torch.mydev.current_stream())
    with torch.mydev.stream(side):
        y = x + x
    torch.mydev.current_stream().wait_stream(side)
    (y + y).backward(torch.ones_like(y))
    assert x.grad.tolist() == [4] * 64


@pytest.mark.simulator
def test_a_missing_wait_stream_gives_a_wrong_result_on_the_strict_simulator(run_python):
    code = """
        import torch, torch_mydev
        for wait in (False, True):
            x = torch.zeros(4, device="mydev")
            torch.mydev.synchronize()
            side = torch.mydev.Stream()
            with torch.mydev.stream(side):
                x.add_(1)
            if wait:
                torch.mydev.current_stream().wait_stream(side)
            print(x.tolist() == [1] * 4)
    """
    done = run_python(code, MYDEV_SIM_STRICT=1)
    assert done.stdout.split() == ["False", "True"], done.stderr


def test_record_stream_keeps_memory_until_the_other_stream_is_done(device):
    source, result, side = torch.ones(300, device=device), torch.zeros(300, device=device), torch.mydev.Stream()
    side.wait_stream(torch.mydev.current_stream())
    with torch.mydev.stream(side):
        result.copy_(source)
    source.record_stream(side)
    del source
    assert torch.full((300,), -1.0, device=device)[0].item() == -1
    side.synchronize()
    assert result.tolist() == [1] * 300


def test_a_copy_between_devices_is_ordered_with_both_current_streams():
    last = torch.mydev.device_count() - 1
    with torch.mydev.Stream(last), torch.mydev.Stream(0):
        there = (torch.ones(16, device="mydev:0") + 1).to(f"mydev:{last}")
        assert (there + there).tolist() == [4] * 16


@pytest.mark.cuda_engine
def test_an_external_stream_is_the_stream_with_that_handle():
    side = torch.mydev.Stream()
    assert side.cuda_stream != 0 and torch.mydev.ExternalStream(side.cuda_stream) == side


@pytest.mark.cuda_engine
def test_sync_debug_mode_reports_waits_for_the_device(device):
    x = torch.ones(2, device=device)
    try:
        torch.mydev.set_sync_debug_mode("warn")
        with pytest.warns(UserWarning, match="synchronizing CUDA operation on mydev"):
            x.cpu()
        torch.mydev.set_sync_debug_mode("error")
        (x + x).to("cpu", non_blocking=True)
        with pytest.raises(RuntimeError, match="synchronizing CUDA operation on mydev"):
            x[0].item()
    finally:
        torch.mydev.set_sync_debug_mode(0)
    assert x.tolist() == [1, 1]


def test_a_compiled_function_can_ask_for_the_current_stream(device):
    def step(x):
        return x + 1, torch.accelerator.current_stream()

    with torch.mydev.stream(side := torch.mydev.Stream()):
        result, stream = torch.compile(step, backend="eager", fullgraph=True)(torch.zeros(2, device=device))
        assert result.tolist() == [1, 1] and stream.stream_id == side.stream_id
