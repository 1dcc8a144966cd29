"""Importing, starting, forking and exiting. Each test runs a process of its own."""

import compileall
import json
import os
import subprocess
import sys

import pytest
import torch
import torch_mydev


def output_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.split("\n")[:-1]


def test_importing_and_seeding_start_nothing(run_python):
    done = run_python("""
        import os, torch
        threads = len(os.listdir("/proc/self/task"))
        pytorchs_own = open("/proc/self/maps").read()
        import torch_mydev
        torch.manual_seed(7)
        torch.mydev.empty_cache()
        libraries = open("/proc/self/maps").read()
        print(torch.mydev._initialized, len(os.listdir("/proc/self/task")) - threads)
        names = "libmydev_sim", "libcuda.so", "libnvrtc"
        print(any(name in libraries and name not in pytorchs_own for name in names))
        print(torch.mydev.initial_seed(), torch.mydev._initialized)
    """)
    assert output_of(done) == ["False 0", "False", "7 True"]


@pytest.mark.host_engine
def test_another_pytorch_is_refused_before_the_library_loads(run_python):
    done = run_python("""
        import torch
        torch.__version__ = "2.9.1+cpu"
        try:
            import torch_mydev
        except ImportError as error:
            print(error, "libtorch_mydev" in open("/proc/self/maps").read(), sep="\\n")
    """)
    message, is_loaded = output_of(done)
    assert f"built for PyTorch {torch.__version__.partition('+')[0]}, but 2.9.1 is installed" in message
    assert "pip install --force-reinstall" in message and is_loaded == "False"


@pytest.mark.host_engine
def test_importing_takes_under_100_ms_of_the_processor(run_python):
    compileall.compile_dir(torch_mydev.__path__[0], quiet=1)  # As installing does.
    done = run_python("""
        import time, torch
        start = time.thread_time()
        import torch_mydev
        print(time.thread_time() - start)
    """)
    assert float(output_of(done)[0]) < 0.1


@pytest.mark.host_engine
def test_a_bad_setting_is_named_and_can_be_put_right(run_python):
    done = run_python("""
        import os, warnings, torch, torch_mydev
        for name, value in dict(ENGINE="gpu", DEVICE_COUNT="65", FALLBACK="no", MEMORY_LIMIT="lots").items():
            os.environ["MYDEV_" + name] = value
            try:
                torch.ones(1, device="mydev")
            except RuntimeError as error:
                print(error)
            with warnings.catch_warnings(record=True) as caught:
                assert not torch.mydev.is_available() and name in str(caught[0].message)
            os.environ["MYDEV_" + name] = "host" if name == "ENGINE" else ""
        print(torch.ones(2, device="mydev").tolist())
    """)
    engine, count, fallback, limit, result = output_of(done)
    assert "MYDEV_ENGINE is 'gpu'" in engine and "auto, cuda, sim, host" in engine
    assert "MYDEV_DEVICE_COUNT is '65'" in count and "1 to 64" in count
    assert "MYDEV_FALLBACK is 'no'" in fallback and "warn, error, silent" in fallback
    assert "MYDEV_MEMORY_LIMIT" in limit and "512MiB" in limit
    assert result == "[1.0, 1.0]"


@pytest.mark.host_engine
def test_without_a_gpu_the_cuda_engine_refuses_and_auto_takes_the_host(run_python):
    code = """
        import os, torch, torch_mydev
        try:
            torch.ones(1, device="mydev")
        except RuntimeError as error:
            print(repr(str(error)))
        os.environ["MYDEV_ENGINE"] = "auto"
        print(torch.mydev.engine(), torch.ones(1, device="mydev").item())
    """
    done = run_python(code, MYDEV_ENGINE="cuda", CUDA_VISIBLE_DEVICES="")
    refusal, result = output_of(done)
    assert "driver" in refusal and "MYDEV_ENGINE=host" in refusal
    assert result == "host 1.0"


def test_the_memory_limit_raises_and_leaves_tensors_intact(run_python):
    code = """
        import torch, torch_mydev
        kept = torch.arange(5.0).to("mydev")
        torch.empty(20 << 20, dtype=torch.uint8, device="mydev")
        try:
            torch.empty(40 << 20, dtype=torch.uint8, device="mydev")
        except torch.OutOfMemoryError as error:
            print(error)
        print(torch.empty(28 << 20, dtype=torch.uint8, device="mydev").nbytes >> 20, kept.tolist())
        print(torch.mydev.mem_get_info()[1] >> 20, torch.mydev.get_device_properties().total_memory >> 20)
    """
    message, after, totals = output_of(run_python(code, MYDEV_MEMORY_LIMIT="32MiB"))
    assert all(part in message for part in (" out of memory.", "40.00 MiB", "32.00 MiB", "MYDEV_MEMORY_LIMIT"))
    assert (after, totals) == ("28 [0.0, 1.0, 2.0, 3.0, 4.0]", "32 32")


def test_backward_works_when_the_import_follows_the_first_backward(run_python):
    done = run_python("""
        import torch
        torch.ones(2, requires_grad=True).sum().backward()
        import torch_mydev
        x = torch.ones(2, device=f"mydev:{torch.mydev.device_count() - 1}", requires_grad=True)
        (x + x).backward(torch.ones_like(x))
        print(x.grad.tolist())
    """)
    assert output_of(done) == ["[2.0, 2.0]"]


@pytest.mark.host_engine
def test_another_external_backend_is_left_alone(run_python):
    done = run_python("""
        import torch
        torch.utils.rename_privateuse1_backend("other")
        try:
            import torch_mydev
        except ImportError as error:
            print(error)
        print(torch.device("other:1"), "libtorch_mydev" in open("/proc/self/maps").read())
    """)
    message, state = output_of(done)
    assert "'other' has taken it" in message and "process of its own" in message
    assert state == "other:1 False"


@pytest.mark.host_engine
def test_a_usable_torch_cuda_gets_a_warning(run_python):
    done = run_python("import torch; torch.cuda.device_count = lambda: 1; import torch_mydev", PYTHONWARNINGS=None)
    assert done.returncode == 0 and "backward passes on 'cuda' tensors will fail" in done.stderr


def test_a_forked_child_uses_the_host_engine_and_is_told_to_spawn_on_cuda(run_python):
    done = run_python("""
        import os, sys, torch, torch_mydev
        inherited = [torch.ones(2, device="mydev"), torch.ones(2).pin_memory(), torch.mydev.Stream().record_event()]
        if os.fork() == 0:
            torch.manual_seed(1)
            try:
                print((inherited[0] + 1).tolist())
            except RuntimeError as error:
                print(error)
            del inherited
            sys.exit(0)
        print(os.wait()[1], inherited[0].tolist())
    """)
    child, parent = output_of(done)
    assert child == "[2.0, 2.0]" if torch.mydev.engine() == "host" else "'spawn'" in child
    assert parent == "0 [1.0, 1.0]"


def test_exit_is_clean_with_live_objects_and_an_open_capture(run_python):
    done = run_python("""
        import torch, torch_mydev
        x = torch.ones(4, device="mydev")
        graph, stream = torch.mydev.Graph(), torch.mydev.Stream()
        borrowed = torch_mydev.interop.as_tensor(torch_mydev.interop.export(x).__dlpack__())
        cycle = [x, borrowed, graph, stream.record_event(), x.to("cpu", non_blocking=True)]
        cycle.append(cycle)
        x.record_stream(stream)
        torch.mydev.set_stream(stream)
        graph.capture_begin()
        y = x + x
    """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.host_engine
@pytest.mark.parametrize(("value", "loaded"), [("1", True), (None, False), ("maybe", False)])
def test_import_torch_loads_the_device_only_on_request(run_python, tmp_path, value, loaded):
    # What an installation writes, so that this also runs from a source tree.
    metadata = tmp_path / "torch_mydev-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: torch_mydev\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\nmydev = torch_mydev_autoload:autoload\n")
    code = "import torch; print(hasattr(torch, 'mydev')); import torch_mydev; print(torch.ones(1).mydev().device)"
    done = run_python(code, MYDEV_AUTOLOAD=value, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert output_of(done) == [str(loaded), "mydev:0"]
    assert ("MYDEV_AUTOLOAD is 'maybe'" in done.stderr) == (value == "maybe")


def run_doctor(*options, **variables):
    command = [sys.executable, "-m", "torch_mydev", *options]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


def test_the_doctor_reports_the_engine_and_passes_its_self_test():
    done = run_doctor("--json")
    report = json.loads(done.stdout)
    assert set(report["self_test"].values()) == {"ok"} and done.returncode == 0
    assert (report["engine"], len(report["devices"])) == (torch.mydev.engine(), torch.mydev.device_count())
    assert ("NVRTC" in report["libraries"]) == (report["engine"] != "host")


@pytest.mark.host_engine
def test_the_doctor_explains_an_engine_that_cannot_start():
    done = run_doctor(MYDEV_ENGINE="gpu")
    assert done.returncode == 1 and done.stdout.startswith("Engine: none, because MYDEV_ENGINE is 'gpu'")


@pytest.mark.cuda_engine
def test_exit_waits_for_the_thread_that_ran_the_last_backward_pass(run_python):
    done = run_python("""
        import contextvars, os, torch, torch_mydev

        class SlowToDrop:
            def __del__(self):
                sum(i * i for i in range(100_000))
                os.write(1, b"dropped\\n")

        # On one core the caller wakes first, which leaves the pass's context to the device's thread.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        x = torch.ones(2, device="mydev", requires_grad=True)
        x.register_hook(lambda grad: os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0)))
        variable = contextvars.ContextVar("held")
        token = variable.set(SlowToDrop())
        (x * x).sum().backward()
        variable.reset(token)
    """)
    assert output_of(done) == ["dropped"]
