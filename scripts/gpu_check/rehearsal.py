"""Makes the simulator pass for NVIDIA's driver, so that a rehearsal takes the paths that only a GPU takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

# The simulator runs no machine code, so it gets the PTX in its place.
NVRTC = """
int nvrtcGetPTXSize(void*, void*), nvrtcGetPTX(void*, void*);
int nvrtcGetCUBINSize(void* program, void* size) { return nvrtcGetPTXSize(program, size); }
int nvrtcGetCUBIN(void* program, void* image) { return nvrtcGetPTX(program, image); }
"""


def wrap(original: Path, path: Path, source: str, *options: str) -> Path:
    """What `source` does not define comes from the original."""
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", original, *options]
    subprocess.run([*command, f"-Wl,-rpath,{original.parent}", "-o", path], input=source, text=True, check=True)
    return path


def disguise_simulator(libraries: Path, folder: Path) -> list[Path]:
    """Sets the environment, and returns the folders that must be on the library path."""
    folder.mkdir(exist_ok=True)
    doctor = [sys.executable, "-m", "torch_mydev", "--json"]
    found = json.loads(subprocess.check_output(doctor, env=os.environ | {"MYDEV_ENGINE": "sim"}))["libraries"]
    nvrtc = Path(found["NVRTC"].partition("(")[2].removesuffix(")"))
    # The loader knows the simulator by this symbol.
    wrap(libraries / "libmydev_sim.so", folder / "libcuda.so.1", "", "-Wl,--defsym,mydevSimConfigure=0")
    os.environ.update(
        MYDEV_NVRTC_PATH=str(wrap(nvrtc, folder / "libnvrtc_with_ptx.so", NVRTC)),
        MYDEV_CUBLASLT_PATH=str(libraries / "libmydev_sim_blas.so"),
        MYDEV_NCCL_PATH=str(libraries / "libmydev_sim_nccl.so"),
        # The usual machine has one H100.
        MYDEV_SIM_ARCH=os.environ.get("MYDEV_SIM_ARCH", "90"),
        MYDEV_DEVICE_COUNT=os.environ.get("MYDEV_DEVICE_COUNT", "1"),
    )
    return [folder, nvrtc.parent]
