"""What a user hears when the driver will not do. Each library here is a stand-in with one function replaced."""

import subprocess
from pathlib import Path

import pytest
import torch_mydev

pytestmark = pytest.mark.simulator

FIRST_USE = """
import torch, torch_mydev
try:
    torch.ones(1, device="mydev")
except RuntimeError as error:
    print(error)
"""


def replacing(function, library, path):
    original = Path(torch_mydev.sim.library_path()).with_name(library)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", original, "-ldl"]
    source = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\n" + function
    subprocess.run([*command, f"-Wl,-rpath,{original.parent}", "-o", path], input=source, text=True, check=True)
    return path


@pytest.fixture
def with_driver(run_python, tmp_path):
    def run(function, code, **settings):
        replacing(function, "libmydev_sim.so", tmp_path / "libcuda.so.1")
        return run_python(code, MYDEV_ENGINE="cuda", LD_LIBRARY_PATH=tmp_path, **settings)

    return run


@pytest.mark.parametrize(
    ("function", "cause", "cure"),
    [
        ("int cuDriverGetVersion(int* version) { *version = 11080; return 0; }", "only CUDA 11.8", "525 or newer"),
        ("int cuDriverGetVersion(int* version) { return 34; }", "the toolkit's stub", "MYDEV_ENGINE"),
        ("int cuInit(unsigned flags) { return 100; }", "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        ("int cuInit(unsigned flags) { return 803; }", "(803)", "nvidia-smi"),
        (
            "int cuDeviceGetAttribute(int* value, int which, int device) { *value = 6; return 0; }",
            "need 7.5",
            "Hide it",
        ),
        ("int cuLaunchKernel() { return 721; }", "A kernel has crashed", "CUDA_LAUNCH_BLOCKING"),
        ("int cuLaunchKernel() { return 214; }", "The hardware has corrupted data", "nvidia-smi"),
    ],
    ids=["old driver", "stub", "no device", "mismatched driver", "old card", "crash", "damaged memory"],
)
def test_an_unusable_driver_is_explained(with_driver, function, cause, cure):
    result = with_driver(function, FIRST_USE, MYDEV_DEVICE_COUNT=None)
    assert cause in result.stdout and cure in result.stdout, result


def test_an_old_display_card_leaves_the_others_usable(with_driver):
    function = """int cuDeviceGetAttribute(int* value, int which, int device) {
      if (which == 75 && device == 2) return *value = 6, 0;  // The major version.
      return ((int (*)(int*, int, int))dlsym(RTLD_NEXT, "cuDeviceGetAttribute"))(value, which, device);
    }"""
    code = "import torch, torch_mydev; print(torch.mydev.device_count(), torch.ones(1, device='mydev:1').item())"
    result = with_driver(function, code, MYDEV_DEVICE_COUNT=3)
    assert result.stdout.split() == ["2", "1.0"] and "GPU 2" in result.stderr and "Hide it" in result.stderr, result


def test_pinning_memory_makes_a_context_on_the_current_device_alone(with_driver):
    function = """int cuDevicePrimaryCtxRetain(void** context, int device) {
      printf("%d\\n", device);
      return ((int (*)(void**, int))dlsym(RTLD_NEXT, "cuDevicePrimaryCtxRetain"))(context, device);
    }"""
    code = "import torch, torch_mydev; torch.mydev.set_device(3); torch.ones(1).pin_memory()"
    result = with_driver(function, code, MYDEV_DEVICE_COUNT=4)
    assert result.stdout.split() == ["3"], result


@pytest.mark.parametrize(
    ("function", "warning"),
    [("int cublasLtCreate() { return 3; }", "did not start"), ("int cublasLtMatmul() { return 13; }", "Matmul failed")],
    ids=["start", "product"],
)
def test_a_failing_cublaslt_is_reported_once_and_our_kernels_multiply(run_python, tmp_path, function, warning):
    result = run_python(
        """
        import torch, torch_mydev
        x = torch.ones(4, 4, device="mydev")
        print((x @ x @ x).sum().item(), torch_mydev._C.opened_libraries()[-1][2])
        """,
        MYDEV_BLAS="auto",
        MYDEV_CUBLASLT_PATH=replacing(function, "libmydev_sim_blas.so", tmp_path / "libcublasLt.so.13"),
    )
    assert result.stdout.startswith("256.0") and result.stderr.count(warning) == 1, result
    assert ("not used" in result.stdout) == (warning == "did not start")


def test_an_old_nccl_is_refused_by_its_version(run_python, tmp_path):
    function = "int ncclGetVersion(int* version) { *version = 21003; return 0; }"
    result = run_python(
        """
        import torch, torch_mydev, torch.distributed as dist
        dist.init_process_group("mydev", store=dist.HashStore(), rank=0, world_size=1)
        x = torch.ones(1, device="mydev")
        dist.all_reduce(x)
        print(x.item())
        """,
        MYDEV_NCCL_PATH=replacing(function, "libmydev_sim_nccl.so", tmp_path / "libnccl.so.2"),
    )
    assert result.stdout.strip() == "1.0" and "21003" in result.stderr and "from 2.14 on" in result.stderr, result


def test_the_simulators_architecture_is_read_as_people_write_it(run_python):
    result = run_python(
        """
        import os, torch, torch_mydev
        for text in ("sm_", "8.", "\\tSM_8.6 "):
            os.environ.update(MYDEV_SIM_ARCH=text, MYDEV_SIM_STRICT=" Yes")
            try:
                print(torch.mydev.get_device_capability())
            except RuntimeError as error:
                print(f"MYDEV_SIM_ARCH is '{text}'" in str(error))
        """
    )
    assert result.stdout.splitlines() == ["True", "True", "(8, 6)"], result
