"""Interruptions, exits, threads and long runs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from memory_baseline import settle_memory
from torch.nn import functional

STEP = """
import os, signal, sys, threading, time, torch, torch_mydev

def step(rows, width=16):
    weight = torch.ones(width, width, device="mydev", requires_grad=True)
    (torch.ones(rows, width, device="mydev") @ weight).sum().backward()
    return weight.grad
"""


def test_ctrl_c_raises_and_the_next_step_works(run_python, tmp_path):
    """The cache is empty, so on the CUDA engine the first signals arrive while NVRTC is at work."""
    code = """
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
step(0)
for delay in (0.02, 0.05, 0.1, 0.15, 0.2, 0.3):
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        for _ in range(10**6):
            step(256, 128).cpu()
    except KeyboardInterrupt:
        print("interrupted")
print(step(3).cpu().unique().item(), torch.mydev.memory_allocated())
"""
    done = run_python(STEP + code, timeout=120, MYDEV_CACHE_DIR=tmp_path)
    assert (done.returncode, done.stdout) == (0, "interrupted\n" * 6 + "3.0 0\n"), done.stderr


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(3)", 3), pytest.param("raise KeyboardInterrupt", -2, marks=pytest.mark.slow)]
)
def test_exit_is_clean_with_work_in_flight(run_python, ending, status):
    code = f"""
pending = []
for index in range(min(3, torch.mydev.device_count())):
    with torch.mydev.device(index), torch.mydev.stream(torch.mydev.Stream()):
        pending.append(step(64).to("cpu", non_blocking=True))
{ending}
"""
    # Strict mode puts work off until something waits for it.
    done = run_python(STEP + code, timeout=120, MYDEV_SIM_STRICT=1)
    assert done.returncode == status, done.stderr
    assert "KeyboardInterrupt" in done.stderr or done.stderr == ""


def test_eight_threads_train_on_every_device():
    count = torch.mydev.device_count()
    inputs = torch.linspace(-1, 1, 12).view(3, 4)

    def train(thread, devices):
        weight = torch.full((2, 4), thread / 8)
        for device in devices:
            weight = weight.detach().to(device).requires_grad_()
            functional.linear(inputs.to(device), weight).square().sum().backward()
            weight = weight.detach().add_(weight.grad, alpha=-0.01)
        return weight.cpu()

    def work(thread):
        for index in range(count if thread % 2 else 0):
            torch.mydev.set_stream(torch.mydev.Stream(index))
        return train(thread, [f"mydev:{(thread + hop) % count}" for hop in range(24)])

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    torch.testing.assert_close(results, [train(thread, ["cpu"] * 24) for thread in range(8)])


@pytest.mark.slow
def test_10000_steps_with_changing_shapes_leave_memory_flat(run_python):
    code = """
import random
model = torch.nn.Sequential(torch.nn.Embedding(50, 16), torch.nn.Linear(16, 16), torch.nn.LayerNorm(16)).to("mydev")
optimizer = torch.optim.Adam(model.parameters())
random.seed(0)

def train(steps):
    for _ in range(steps):
        tokens = torch.randint(16, (random.randint(1, 4), random.randint(1, 40))).to("mydev", non_blocking=True)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
    torch.mydev.synchronize()

def measure():
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    kernels = len(torch_mydev.kernels.used_kernels())
    print(torch.mydev.memory_allocated(), torch.mydev.memory_reserved(), kernels, resident)

for steps in (300, 10_000):
    train(steps)
    measure()
"""
    done = run_python(STEP + code)
    assert done.returncode == 0, done.stderr
    (*before, resident_before), (*after, resident_after) = (map(int, line.split()) for line in done.stdout.splitlines())
    print(f"{after} on the device; the process grew by {resident_after - resident_before} bytes")
    assert after == before
    assert resident_after - resident_before < 1 << 20


@pytest.mark.host_engine
def test_a_failed_backward_pass_frees_its_graph(device):
    def fail():
        weight = torch.ones(1024, device=device, requires_grad=True)
        queued, failing = weight.sin().sin(), weight.clone()
        failing.register_hook(lambda _: 1 / 0)
        (queued * failing).sum().backward()

    settle_memory()
    before = torch.mydev.memory_allocated()
    with torch.autograd.set_multithreading_enabled(False), pytest.raises(ZeroDivisionError):
        fail()
    gc.collect()
    assert torch.mydev.memory_allocated() == before
