"""Drives CMake. The project's metadata is in pyproject.toml."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
COMPAT = runpy.run_path(str(ROOT / "python" / "torch_mydev" / "_compat.py"))


def find_torch() -> str:
    """The folder of the user's own PyTorch. pip's isolation hides it through the environment, which -E ignores."""
    code = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    for flags in ([], ["-E"]):
        found = subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    sys.exit(
        "torch_mydev is built against the PyTorch that it will run with, and finds none. Run `pip install torch` "
        "first. If it is installed, this installer hides it: add --no-build-isolation, after "
        "`pip install setuptools nvidia-cuda-runtime nvidia-cuda-nvrtc`."
    )


def check_release(torch_dir: str) -> str:
    """Refuses a PyTorch that is too old. For one that is newer than the tested ones, returns what to tell the user."""
    version = runpy.run_path(f"{torch_dir}/version.py")["__version__"]
    release, tested = COMPAT["release"](version), COMPAT["tested_releases"]()
    if release < COMPAT["OLDEST_TESTED"]:
        sys.exit(f"{tested}, and cannot be built against {version}. Run `pip install --upgrade torch` first.")
    if release > COMPAT["NEWEST_TESTED"]:
        return f"{tested}, and tries {version}. If that fails, install a tested release or a newer torch_mydev."
    return ""


class BuildWithCMake(build_ext):
    def run(self) -> None:
        options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DTORCH_DIR={TORCH_DIR}"]
        if self.inplace or self.editable_mode:
            folder = ROOT / "build"
        else:
            folder, package = ROOT / "build" / "wheel", Path(self.build_lib).resolve() / "torch_mydev"
            options += ["--fresh", f"-DMYDEV_PACKAGE_DIR={package}", "-DMYDEV_BUILD_TESTS=OFF"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        try:
            subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *options], check=True)
            subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", "plugin"], check=True)
        finally:
            # Last, so that it follows the compiler's errors.
            print(RELEASE_NOTE, file=sys.stderr)


# Found before pip resolves dependencies, which could download a PyTorch of several gigabytes first.
TORCH_DIR = None if "sdist" in sys.argv else find_torch()
RELEASE_NOTE = check_release(TORCH_DIR) if TORCH_DIR else ""

setup(ext_modules=[Extension("torch_mydev._C", sources=[])], cmdclass={"build_ext": BuildWithCMake})
