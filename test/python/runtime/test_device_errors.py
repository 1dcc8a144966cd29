"""Who is told of an error that a kernel finds: every wait that is ordered after it, and no other."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytestmark = pytest.mark.cuda_engine


@pytest.fixture
def table(device):
    yield torch.ones(4, device=device)
    torch.mydev.synchronize()  # Nothing is left over.


@pytest.fixture
def bad(device):
    return torch.tensor([9], device=device)


@pytest.fixture
def in_thread():
    """Runs a function in a second thread, which stays alive."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


def raises(index=9):
    return pytest.raises(IndexError, match=f"index {index} is out of bounds")


def on(stream, function):
    with torch.mydev.stream(stream):
        return function()


def poll(query):
    while not query():
        pass


def test_another_stream_does_not_take_the_error(table, bad, in_thread):
    guilty, innocent = torch.mydev.Stream(), torch.mydev.Stream()
    torch.mydev.synchronize()
    result = on(guilty, lambda: table[bad])
    guilty.wait_stream(innocent)
    assert in_thread(lambda: on(innocent, table.tolist)) == table.tolist() == [1] * 4
    with raises():
        on(guilty, result.item)


def test_two_streams_each_get_their_own(table, bad):
    streams, indices = [torch.mydev.Stream(), torch.mydev.Stream()], [bad, bad + 1]
    torch.mydev.synchronize()
    results = [on(stream, lambda index=index: table[index]) for stream, index in zip(streams, indices, strict=True)]
    for i in (1, 0):
        with raises(9 + i):
            on(streams[i], results[i].cpu)


def test_the_error_follows_a_chain_of_waits(table, bad):
    first, second = torch.mydev.Stream(), torch.mydev.Stream()
    torch.mydev.synchronize()
    result = on(first, lambda: table[bad])
    second.wait_event(first.record_event())
    torch.mydev.current_stream().wait_stream(second)
    with raises():
        result.cpu()


@pytest.mark.devices(2)
def test_the_error_follows_a_copy_to_another_device(table, bad):
    moved = table[bad].to("mydev:1")
    with raises():
        moved.cpu()


@pytest.mark.parametrize("how", ["event", "event poll", "stream", "stream poll", "device"])
def test_every_way_to_await_a_non_blocking_copy_raises(table, bad, how):
    stream = torch.mydev.current_stream()
    table[bad].to("cpu", non_blocking=True)
    event = stream.record_event()
    waits = {
        "event": event.synchronize,
        "event poll": lambda: poll(event.query),
        "stream": stream.synchronize,
        "stream poll": lambda: poll(stream.query),
        "device": torch.mydev.synchronize,
    }
    with raises():
        waits[how]()


def test_each_step_of_a_pipeline_has_its_own_outcome(table, bad):
    events = []
    for index in [bad * 0, bad, bad * 0, bad + 1]:
        table[index]
        events.append(torch.mydev.current_stream().record_event())
    for event, outcome in zip(events, [None, 9, None, 10], strict=True):
        with raises(outcome) if outcome else contextlib.nullcontext():
            event.synchronize()


def test_the_allocators_waits_leave_the_error_alone(table, bad):
    result = table[bad]
    result.to("cpu", non_blocking=True)
    side = torch.mydev.Stream()
    side.wait_stream(torch.mydev.current_stream())
    table.clone().record_stream(side)
    torch.mydev.empty_cache()
    with raises():
        result.item()


def test_a_thread_that_shares_the_stream_is_told_once_and_cannot_take_the_error(table, bad, in_thread):
    result = table[bad]
    with raises():
        in_thread(result.item)
    assert in_thread(table.tolist) == [1] * 4
    with raises():
        result.item()


def test_the_error_is_over_once_its_thread_has_had_it(table, bad, in_thread):
    with raises():
        table[bad].item()
    assert in_thread(table.tolist) == [1] * 4


def test_an_error_of_the_backward_pass_is_due_to_its_caller(table, bad, in_thread):
    x = table.clone().requires_grad_()
    x.register_hook(lambda gradient: gradient + gradient[bad])
    y = x * 2
    y.register_hook(lambda gradient: gradient + gradient[bad + 1])
    y.sum().backward()
    with raises(10):
        in_thread(table.tolist)
    with raises(10):
        x.grad.cpu()


def test_a_replays_error_belongs_to_the_stream_that_replays(table, bad):
    graph, index, streams = torch.mydev.Graph(), bad * 0, [torch.mydev.Stream() for _ in range(2)]
    with torch.mydev.graph(graph):
        result = table[index]
    for stream, value in zip(streams * 2, [9, 10, 0, 11], strict=True):
        index.fill_(value)
        stream.wait_stream(torch.mydev.current_stream())
        on(stream, graph.replay)
        assert table.tolist() == [1] * 4
        with raises(value) if value else contextlib.nullcontext():
            assert on(stream, result.item) == 1


def test_errors_are_found_after_the_log_has_gone_round(table, bad):
    stream, good = torch.mydev.current_stream(), bad * 0
    result = table[bad]
    for _ in range(4200):
        stream.record_event()
        table[good]
    with raises():
        result.item()
    with raises():
        table[bad].item()
