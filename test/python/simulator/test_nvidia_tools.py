"""Checks against NVIDIA's cuBLASLt header and library, its NCCL header, and older NVRTCs.

Each is fetched from PyPI once.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.simulator, pytest.mark.slow]

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def toolkit(pytestconfig):
    """Installs a wheel into pytest's cache, and returns the folder that has its bin, include and lib."""

    def fetch(package, versions=">=13,<14", subfolder="cu13"):
        folder = pytestconfig.cache.mkdir(package + re.sub(r"\W", "_", versions))
        if not (folder / "nvidia").exists():
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
            subprocess.run([*pip, package + versions], check=True)
        return folder / "nvidia" / subfolder

    return fetch


def test_our_declarations_are_those_of_cublaslt(toolkit, tmp_path):
    cublas = toolkit("nvidia-cublas")
    includes = [
        ROOT,
        *(
            toolkit(name) / "include"
            for name in ("nvidia-cublas", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")
        ),
    ]
    source, program = Path(__file__).with_name("blas_declarations.cc"), tmp_path / "check"
    command = ["c++", "-std=c++20", *(f"-I{folder}" for folder in includes), source, cublas / "lib/libcublasLt.so.13"]
    subprocess.run([*command, "-o", program], check=True)
    subprocess.run([program], env={**os.environ, "LD_LIBRARY_PATH": str(cublas / "lib")}, check=True)


def test_our_declarations_are_those_of_nccl(toolkit):
    folders = [toolkit(name) for name in ("nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")]
    folders.append(toolkit("nvidia-nccl-cu13", ">=2.27,<3", "nccl"))
    includes = [f"-I{folder}" for folder in (ROOT, *(folder / "include" for folder in folders))]
    source = Path(__file__).with_name("nccl_declarations.cc")
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, source], check=True)


def test_the_real_cublaslt_opens_and_says_when_it_cannot_start(toolkit, run_python):
    result = run_python(
        """
        import torch, torch_mydev
        x = torch.ones(4, 4, device="mydev")
        print(torch_mydev._C.opened_libraries())
        x @ x
        """,
        MYDEV_BLAS="cublaslt",
        MYDEV_CUBLASLT_PATH=toolkit("nvidia-cublas") / "lib",
        CUDA_VISIBLE_DEVICES="",
    )
    assert re.search(r"libcublasLt.so.13', '13\.\d+\.\d+'", result.stdout), result
    assert re.search(r"Create failed with CUBLAS_STATUS_\w+. Set MYDEV_BLAS=own", result.stderr), result


@pytest.mark.parametrize("version", ["12.1.105", "12.8.93"])
def test_every_family_of_kernels_runs_under_the_nvrtc_of_older_pytorch_builds(toolkit, run_python, version):
    ops = ROOT / "test/python/ops"
    files = [str(ops / "test_attention_kernels.py"), str(ops / "test_cuda_against_float64.py")]
    result = run_python(
        f"""
        import sys, pytest, torch, torch_mydev
        torch.mydev.init()
        print({{role: version for role, _, version in torch_mydev._C.opened_libraries()}})
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "not (within_rounding and float16)", *{files}]))
        """,
        MYDEV_NVRTC_PATH=toolkit("nvidia-cuda-nvrtc-cu12", f"=={version}", "cuda_nvrtc") / "lib",
    )
    assert f"'NVRTC': '{version.rpartition('.')[0]}'" in result.stdout
    assert result.returncode == 0, result.stdout + result.stderr
