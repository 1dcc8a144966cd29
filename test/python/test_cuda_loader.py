"""What a user hears when the driver will not do. Each driver here is the simulator with one function replaced."""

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
    ],
    ids=["old driver", "stub", "no device", "mismatched driver", "old card"],
)
def test_an_unusable_driver_is_explained(run_python, tmp_path, function, cause, cure):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", torch_mydev.sim.library_path()]
    folder = Path(torch_mydev.sim.library_path()).parent
    subprocess.run(
        [*command, f"-Wl,-rpath,{folder}", "-o", tmp_path / "libcuda.so.1"], input=function, text=True, check=True
    )
    result = run_python(FIRST_USE, MYDEV_ENGINE="cuda", MYDEV_DEVICE_COUNT=None, LD_LIBRARY_PATH=tmp_path)
    assert cause in result.stdout and cure in result.stdout, result
