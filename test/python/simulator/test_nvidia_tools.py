"""Checks against NVIDIA's own disassembler, its cuBLASLt header and library, its NCCL header, and older NVRTCs.

Each is fetched from PyPI once.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from products import matmul_precision
from torch_mydev import _C, kernels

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


def compile_to_cubin(prelude, instantiation, architecture):
    """On the simulator the engine keeps only the PTX."""
    nvrtc = ctypes.CDLL(next(path for role, path, _ in _C.opened_libraries() if role == "NVRTC"))
    source = f"{prelude}namespace mydev::device {{ consteval auto chosen() {{ return &{instantiation}; }} }}"
    options = [f"-arch=sm_{architecture}", "-std=c++20", "-default-device", "-minimal", "--no-cache", f"-I{ROOT}"]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    nvrtc.nvrtcAddNameExpression(program, b"mydev::device::chosen()")
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    assert nvrtc.nvrtcCompileProgram(program, len(options), encoded) == 0
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin.raw


def use_tensor_core_kernels(device):
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        x = torch.ones(1, 32, 64, 64, dtype=dtype, device=device, requires_grad=True)
        with matmul_precision("high"):
            x[0, 0] @ x[0, 1].t()
    half = x.detach().half().requires_grad_()
    F.conv2d(half[:, :, :16, :16].contiguous(memory_format=torch.channels_last), half[0, :, :32, :9].view(32, 32, 3, 3))
    F.scaled_dot_product_attention(*[half[:, :1]] * 3).sum().backward()
    return [use for use in kernels.used_kernels() if re.match(r"gemm<MmaLoop|attention\w*<Half", use[1])]


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_sass_of_products_convolutions_and_attention_is_on_tensor_cores(toolkit, device, tmp_path, architecture):
    uses = use_tensor_core_kernels(device)
    assert len(uses) >= 6
    for prelude, instantiation in uses:
        (tmp_path / "kernel.cubin").write_bytes(compile_to_cubin(prelude, instantiation, architecture))
        command = [toolkit("nvidia-cuda-nvdisasm") / "bin/nvdisasm", "-c", tmp_path / "kernel.cubin"]
        sass = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        found = {name: len(re.findall(rf"\b{name}\b", sass)) for name in ("HMMA", "LDGSTS", "LDSM", "STL", "LDL")}
        print(instantiation, found)
        assert found["HMMA"] > 0 and found["LDGSTS"] > 0, instantiation
        assert found["STL"] == found["LDL"] == 0, instantiation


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
