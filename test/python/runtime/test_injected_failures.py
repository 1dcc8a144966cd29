"""Each call of the driver and of NVRTC fails in turn, from the start-up to the end of a training step."""

import contextlib
import json
import subprocess
import sys

import failing_libraries
import pytest
import torch
import torch_mydev
from torch.nn import functional

pytestmark = pytest.mark.simulator

CONTEXT_CALLS = {"cuCtxGetCurrent", "cuCtxSetCurrent"}
# What has nobody to tell: destructors, and putting a context back. Peer access only makes copies faster.
MAY_BE_SILENT = {"nvrtcDestroyProgram", "cuEventDestroy", "cuCtxEnablePeerAccess"}
MAY_BE_SILENT |= {"cuEventCreate", "cuEventRecord", *CONTEXT_CALLS}


def batch():
    return torch.linspace(-1, 1, 12).view(3, 4), torch.tensor([0, 1, 1]), torch.linspace(0, 1, 8).view(2, 4)


def train(inputs, labels, weight):
    weight.requires_grad_()
    functional.cross_entropy(functional.linear(inputs, weight), labels).backward()
    return weight.detach().add_(weight.grad, alpha=-0.5)


def training_step(side_stream):
    """Loads its batch on another stream, and sends the new weights home through another device."""
    with torch.mydev.stream(side_stream):
        tensors = [tensor.to("mydev:0", non_blocking=True) for tensor in batch()]
    torch.mydev.current_stream(0).wait_stream(side_stream)
    for tensor in tensors:
        tensor.record_stream(torch.mydev.current_stream(0))
    return train(*tensors).to("mydev:1").cpu()


def bad_index():
    with pytest.raises(IndexError):
        inputs, labels, weight = batch()
        train(*(tensor.to("mydev:0") for tensor in (inputs, labels + 5, weight))).cpu()


def main(path, kernels_with_failing_compiles):
    injector = failing_libraries.Injector(path)
    silent = set()

    def fail_in_turn(work, check, after=lambda: None):
        for victim, outcome in injector.attempts(work):
            if isinstance(outcome, str):
                assert any(word in outcome for word in ("CUDA_ERROR_UNKNOWN", "NVRTC", "NVIDIA driver")), (
                    victim,
                    outcome,
                )
            else:
                silent.add(victim)
                check(outcome)
            after()

    def is_right(weight):
        torch.testing.assert_close(weight, expected)

    def live_events():
        torch.mydev.empty_cache()
        return injector.live("cuEventCreate", "cuEventDestroy")

    def next_step_works_and_nothing_leaks():
        nonlocal lost_events
        is_right(training_step(side_stream))
        leaked = live_events() - lost_events
        # Destroying an event also fails when its context cannot be entered.
        assert leaked <= (injector.victim in CONTEXT_CALLS), injector.victim
        lost_events += leaked
        # What stays is the word behind the error flag.
        assert injector.passed["cuMemAlloc"] - injector.passed["cuMemFree"] == 1, injector.victim

    def step_and_release():
        weight = training_step(side_stream)
        torch.mydev.empty_cache()
        return weight

    def is_spared_while_cold(name):
        if name.startswith("nvrtc"):
            return injector.kernels_loaded() >= int(kernels_with_failing_compiles)
        # A silent failure would let the step load all its kernels. These get their turn once it is warm.
        return name in MAY_BE_SILENT - {"cuCtxEnablePeerAccess"}

    fail_in_turn(torch.mydev.init, lambda _: None)
    expected = train(*batch())
    streams = []
    fail_in_turn(lambda: streams.append(torch.mydev.Stream(0)), lambda _: None)
    side_stream = streams[0]
    injector.spares = is_spared_while_cold
    fail_in_turn(step_and_release, is_right, torch.mydev.empty_cache)
    injector.spares = lambda name: False
    lost_events = live_events()
    fail_in_turn(step_and_release, is_right, next_step_works_and_nothing_leaks)

    def bad_indices_are_still_reported():
        with contextlib.suppress(IndexError):
            torch.mydev.synchronize(0)
        bad_index()
        next_step_works_and_nothing_leaks()

    fail_in_turn(bad_index, lambda _: None, bad_indices_are_still_reported)

    assert injector.live("cuModuleLoadData", "cuModuleUnload") == injector.kernels_loaded()
    assert injector.live("nvrtcCreateProgram", "nvrtcDestroyProgram") <= 0
    assert injector.live("cuMemHostAlloc", "cuMemFreeHost") == 2  # The error record and one segment.
    injector.close()
    print(json.dumps({"failed": injector.failed, "called": list(injector.passed), "silent": list(silent)}))


@pytest.mark.parametrize("kernels_with_failing_compiles", [1, pytest.param(100, marks=pytest.mark.slow)])
def test_each_failed_call_raises_and_the_next_step_works(tmp_path, monkeypatch, kernels_with_failing_compiles):
    paths = {role: path for role, path, _ in torch_mydev._C.opened_libraries()}
    library = failing_libraries.build(tmp_path, paths["driver"], paths["NVRTC"])
    monkeypatch.setenv("MYDEV_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("MYDEV_DEVICE_COUNT", "2")
    monkeypatch.delenv("MYDEV_SIM_STRICT", raising=False)
    command = [sys.executable, __file__, library, str(kernels_with_failing_compiles)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    print(sum(report["failed"].values()), "failures in", len(report["failed"]), "functions")
    assert set(report["silent"]) <= MAY_BE_SILENT
    # The product unloads a module only after another failure, and the step keeps its pinned memory.
    assert set(report["called"]) - set(report["failed"]) <= {"cuModuleUnload", "cuMemFreeHost"}
    assert {"cuInit", "nvrtcCompileProgram", "cuLaunchKernel", "cuMemcpyPeerAsync"} <= set(report["failed"])


if __name__ == "__main__":
    main(*sys.argv[1:])
