"""Each way to turn the redirect on, and what it does with programs that it cannot serve."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

GPU_SUITE = Path(__file__).parent / "gpu_suite"
PLUGIN = ("-p", "torch_mydev_autoload.pytest_plugin")


def python(*arguments, **variables):
    environment = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=900)


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.devices(2)
def test_a_suite_written_for_gpus_passes():
    options = (
        "-q",
        "--tb=short",
        "-c",
        os.devnull,
        "--noconftest",
        "-p",
        "no:cacheprovider",
        f"--mydev={torch.mydev.engine()}",
    )
    done = python("-m", "pytest", *PLUGIN, *options, GPU_SUITE, MYDEV_ENGINE=None, CUDA_VISIBLE_DEVICES="0,1")
    assert "passed" in succeeds(done)


@pytest.mark.host_engine
def test_without_the_option_the_plugin_imports_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text("import sys\ndef test_it(): assert 'torch' not in sys.modules")
    succeeds(python("-m", "pytest", *PLUGIN, "-p", "no:cacheprovider", "-c", os.devnull, tmp_path))


@pytest.mark.host_engine
def test_run_keeps_the_arguments_and_the_exit_status(tmp_path):
    script = tmp_path / "a script.py"
    script.write_text("import sys, torch\nprint(__name__, sys.argv[1:], torch.ones(1).cuda())\nsys.exit(3)")
    done = python("-m", "torch_mydev", "run", script, "--json", "$x y")
    assert (done.returncode, done.stdout) == (3, "__main__ ['--json', '$x y'] tensor([1.], device='cuda:0')\n")


@pytest.mark.host_engine
def test_run_refuses_where_it_would_do_nothing():
    done = python("-m", "torch_mydev", "run", "-c", "print('ran')", TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert done.returncode == 1 and not done.stdout and "TORCH_DEVICE_BACKEND_AUTOLOAD" in done.stderr


@pytest.mark.host_engine
def test_torchrun_gets_nccl_and_a_gpu_for_each_rank():
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    output = succeeds(python("-m", "torch_mydev", "run", *torchrun, GPU_SUITE / "ranks.py", MYDEV_DEVICE_COUNT=None))
    assert "done on cuda:0" in output and "done on cuda:1" in output


def test_it_is_off_unless_asked_for():
    assert torch.device("cuda") != torch.device("mydev") and not torch.ones(1, device="mydev").is_cuda


@pytest.mark.host_engine
def test_a_call_redirects_a_running_program(run_python, tmp_path):
    code = f"""
        import os, pytest, torch, torch_mydev, warnings
        from unittest import mock

        stale = torch.device("cuda")
        in_use = dict(is_initialized=lambda: True, device_count=lambda: 1, memory_reserved=lambda index: 512)
        with mock.patch.multiple(torch.cuda, **in_use), pytest.raises(RuntimeError, match="already holds memory"):
            torch_mydev.redirect_cuda()
        assert torch.device("cuda") == stale and "MYDEV_REDIRECT_CUDA" not in os.environ

        torch_mydev.redirect_cuda()
        torch_mydev.redirect_cuda()
        assert os.environ["MYDEV_REDIRECT_CUDA"] == "1"
        for visible, count in ("3,1,-1,2", 2), ("GPU-8932f937", 1), ("0,1,2,3", 3):
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
            assert torch.cuda.device_count() == count
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""), warnings.catch_warnings():
            warnings.simplefilter("error")
            assert not torch.cuda.is_available() and torch.cuda.device_count() == 0
            with pytest.warns(match="Disabling"):
                assert not torch.amp.GradScaler("cuda").is_enabled()

        x = torch.arange(3, device="mydev")
        assert x.is_cuda and x.is_mydev and x.device == x.cuda().device
        with pytest.raises(RuntimeError, match=r"made before redirect_cuda\\(\\)"):
            x.to(stale)
        torch.save([x, x.device], {str(tmp_path / "saved.pt")!r})
    """
    succeeds(run_python(code, MYDEV_DEVICE_COUNT=3))
    load = f"import torch; print(torch.load({str(tmp_path / 'saved.pt')!r}, map_location='cpu'))"
    assert succeeds(run_python(load)) == "[tensor([0, 1, 2]), device(type='cuda', index=0)]\n"


def test_an_op_with_only_a_cuda_kernel_is_named():
    with torch.library._scoped_library("fast_rope", "FRAGMENT") as library:
        library.define("rotate(Tensor x) -> Tensor")
        library.impl("rotate", torch.neg, "CUDA")
        with pytest.raises(NotImplementedError, match=r"fast_rope::rotate.*needs compiled CUDA code"):
            torch.ops.fast_rope.rotate(torch.ones(1, device="mydev"))


@pytest.mark.host_engine
def test_a_library_that_needs_its_own_cuda_code_is_named(run_python, tmp_path):
    # An extension whose CUDA runtime is missing.
    runtime, extension = tmp_path / "libcudart.so.99", tmp_path / "fast_attention.so"
    compile_nothing = ["cc", "-shared", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*compile_nothing, runtime, "-Wl,-soname,libcudart.so.99", "-xc", os.devnull], check=True)
    subprocess.run([*compile_nothing, extension, runtime], check=True)
    runtime.unlink()
    code = f"""
        import sys, pytest, torch, torch.utils.cpp_extension

        sys.path.insert(0, {str(tmp_path)!r})
        with pytest.raises(ImportError, match="fast_attention needs compiled CUDA code.*libcudart.so.99"):
            import fast_attention
        with pytest.raises(OSError, match="fast_attention.so needs compiled CUDA code"):
            torch.ops.load_library({str(extension)!r})
        with pytest.raises(RuntimeError, match="'fast_scan' needs compiled CUDA code"):
            torch.utils.cpp_extension.load("fast_scan", ["scan.cu"])
    """
    succeeds(run_python(code, MYDEV_REDIRECT_CUDA=1))
