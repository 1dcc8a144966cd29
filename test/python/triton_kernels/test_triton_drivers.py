"""Which driver Triton gets, on each engine, in each order of import, and beside another."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sample_kernels import scale
from torch.utils._triton import has_triton

HERE = Path(__file__).parent


def run_here(run_python, code, **variables):
    result = run_python(f"\n        import sys; sys.path.insert(0, {str(HERE)!r}){code}", **variables)
    assert result.returncode == 0, result.stderr


@pytest.mark.host_engine
def test_the_host_engine_says_which_engine_triton_needs(device):
    with pytest.raises(RuntimeError, match=r"need mydev's CUDA engine.*MYDEV_ENGINE=sim"):
        scale(torch.ones(4, device=device))
    assert not has_triton() or torch.cuda.is_available()


@pytest.mark.host_engine
def test_nothing_is_imported_or_started_for_triton_unasked(run_python):
    code = """
        import torch, torch_mydev
        assert "triton" not in sys.modules
        import sample_kernels, torch.utils._triton
        torch.utils._triton.has_triton()
        assert not torch.mydev.is_initialized()
    """
    run_here(run_python, code)


@pytest.mark.cuda_engine
def test_another_driver_keeps_the_launches_that_are_not_on_mydev(run_python):
    """Triton is imported first here. The other driver stands for torch.cuda's, and CPU tensors for its tensors."""
    code = """
        import torch, triton
        from types import SimpleNamespace
        from sample_kernels import scale, scale_kernel

        theirs = []

        class Other:
            utils = SimpleNamespace(
                load_binary=lambda *_: (1, 2, 0, 0, 1024),
                unload_module=lambda module: None,
                get_device_properties=lambda index: {"max_shared_mem": 1 << 16},
            )
            is_active = staticmethod(lambda: True)
            get_current_device = get_current_stream = lambda *_: 0
            get_current_target = lambda self: triton.backends.compiler.GPUTarget("cuda", capability, 32)
            launcher_cls = lambda *_: lambda x, *_: theirs.append(x)

        nvidia = triton.backends.backends["nvidia"]
        triton.backends.backends["nvidia"] = type(nvidia)(nvidia.compiler, Other)

        import torch_mydev

        capability = int("%d%d" % torch.mydev.get_device_capability())
        x = torch.ones(100)
        for _ in range(2):
            scale(x)
            assert scale(x.to("mydev")).tolist() == [2] * 100
        launch = scale_kernel.warmup(x, x, 2.0, 100, BLOCK=64, grid=(1,))[(3, 1, 1)]
        launch(x, x, 2.0, 100)
        launch(ours := x.to("mydev"), ours, 5.0, 100)
        assert ours.tolist() == [5] * 100 and theirs == [2, 2, 3]
        assert isinstance(triton.runtime.driver.active, Other)
    """
    run_here(run_python, code)


@pytest.mark.simulator
@pytest.mark.slow
def test_a_suite_for_cuda_runs_unchanged(tmp_path):
    (tmp_path / "test_theirs.py").write_text(f"""
import sys; sys.path.insert(0, {str(HERE)!r})
import torch, triton
from sample_kernels import scale
from torch.utils._triton import has_triton

assert has_triton() and triton.runtime.driver.active.get_current_target().backend == "cuda"

def test_scale():
    x = torch.ones(100, device=triton.runtime.driver.active.get_active_torch_device())
    assert x.is_cuda and scale(x).tolist() == [2] * 100
    assert triton.testing.do_bench_cudagraph(lambda: scale(x), rep=1) > 0
""")
    plugin = ["-p", "torch_mydev_autoload.pytest_plugin"]
    subprocess.run([sys.executable, "-m", "pytest", *plugin, "--mydev=sim", "-q"], cwd=tmp_path, check=True)


@pytest.mark.simulator
@pytest.mark.slow
def test_a_fault_in_compiled_code_names_the_users_line_and_argument(run_python):
    code = """
        import pytest, torch, torch_mydev
        from sample_kernels import scale_kernel

        @torch.compile(fullgraph=True)
        def overrun(x, out):
            scale_kernel[(2,)](x, out, 2.0, 101, BLOCK=64)

        with pytest.raises(RuntimeError, match=r"(?s)(?=.*sample_kernels.py:13)(?=.*'target')"):
            overrun(torch.ones(128).to("mydev"), torch.empty(100, device="mydev"))
            torch.mydev.synchronize()
    """
    run_here(run_python, code, MYDEV_SIM_STRICT=1)
