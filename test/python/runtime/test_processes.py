"""Tensors, backward passes and saved programs that cross to another process."""

import os

import pytest
import torch
import torch_mydev  # noqa: F401 (A spawned worker imports only this module.)
from memory_baseline import settle_memory
from torch.jit._script import script  # PyTorch 2.16 has no public names for these.
from torch.jit._serialization import load, save

FORK = """
import os, signal, threading, torch, torch_mydev

def in_child(work):
    if os.fork() == 0:
        signal.alarm(60)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.wait()[1] == 0
"""


def test_a_child_runs_backward_after_its_parent_has_on_any_thread(run_python):
    code = """
def step(device):
    x = torch.ones(3, device=device, requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]

def both(device):
    step(device)
    with torch.autograd.set_multithreading_enabled(True):
        step(device)

step("cpu")
both("mydev")
in_child(lambda: both("mydev" if on_host else "cpu"))
both("mydev")
"""
    done = run_python(f"{FORK}on_host = {torch.mydev.engine() == 'host'}{code}")
    assert done.returncode == 0, done.stderr


@pytest.mark.host_engine
def test_a_shared_tensor_and_its_views_see_a_childs_writes(run_python):
    code = """
weight = torch.arange(4.0, device="mydev:1")
view = weight[2:]
print(weight.is_shared(), weight.share_memory_().is_shared(), weight.device)
in_child(lambda: weight.add_(10))
print(view.tolist())
"""
    done = run_python(FORK + code)
    assert done.stdout == "False True mydev:1\n[12.0, 13.0]\n", done.stderr


def test_a_queue_shares_the_tensor(device):
    queue, sent = torch.multiprocessing.SimpleQueue(), torch.arange(6.0, device=device)
    queue.put((sent[1::2], sent.new_empty(0)))
    received, empty = queue.get()
    received.neg_()
    assert received.device == empty.device == sent.device and sent.tolist() == [0, -1, 2, -3, 4, -5]


def double_and_pass_on(inbox, outbox):
    first, second = inbox.get()
    first.mul_(2)
    outbox.put((str(first.device), second.tolist()))
    outbox.put(first)
    del first, second
    outbox.put("dropped")
    _kept = inbox.get()
    os._exit(0)


@pytest.mark.cuda_engine
def test_a_process_borrows_device_memory_until_it_drops_the_tensor_or_ends(device):
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    child = context.Process(target=double_and_pass_on, args=(inbox, outbox), daemon=True)
    child.start()
    torch.mydev.ipc_collect()
    settle_memory()
    before, sent = torch.mydev.memory_allocated(), torch.arange(6.0, device=device).share_memory_()
    inbox.put((sent[2:], sent[:4]))
    assert outbox._poll(300) and outbox.get() == (device, [0, 1, 4, 6])
    with pytest.raises(RuntimeError, match=r"could not share.*tensor.cpu\(\)"):
        outbox.get()
    assert outbox.get() == "dropped" and sent.is_shared() and sent.tolist() == [0, 1, 4, 6, 8, 10]
    del sent
    assert torch.mydev.memory_allocated() > before
    torch.mydev.ipc_collect()
    assert torch.mydev.memory_allocated() == before
    inbox.put(torch.ones(2, device=device))
    child.join()
    torch.mydev.ipc_collect()
    assert torch.mydev.memory_allocated() == before


def to_device(rows):
    return torch.stack(rows).to("mydev")


def test_workers_return_batches_on_the_device(device):
    rows = torch.arange(12.0).view(6, 2)
    if torch.mydev.engine() == "host":
        options = {"dataset": rows.to(device)}
    else:
        options = {"dataset": rows, "collate_fn": to_device, "multiprocessing_context": "spawn"}
    batches = list(torch.utils.data.DataLoader(batch_size=4, num_workers=1, timeout=120, **options))
    assert {str(batch.device) for batch in batches} == {device} and torch.cat(batches).tolist() == rows.tolist()


class Labelled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.layer = "mydev:0", torch.nn.Linear(2, 2)
        self.layer.after = "mydev:0"

    def forward(self, x):
        return self.layer(x)


@pytest.mark.host_engine
def test_torchscript_loads_here_and_on_stock_pytorch(run_python, device, tmp_path):
    model, x = script(Labelled().to(device)), torch.ones(2)
    expected = model(x.to(device)).tolist()
    model.save(tmp_path / "by_name")
    with open(tmp_path / "by_buffer", "wb") as file:
        save(model, file)
    for name in ("by_name", "by_buffer"):
        loaded = load(tmp_path / name)
        assert str(loaded.layer.weight.device) == loaded.before == loaded.layer.after == device
    done = run_python(
        f"""
        import torch
        for name in ("by_name", "by_buffer"):
            model = torch.jit._serialization.load("{tmp_path}/" + name, map_location="cpu")
            torch.testing.assert_close(model(torch.ones(2)).tolist(), {expected}, rtol=1e-5, atol=1e-5)
        """,
        TORCH_DEVICE_BACKEND_AUTOLOAD=0,
    )
    assert done.returncode == 0, done.stderr
