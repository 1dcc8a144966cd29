"""Drives CMake. The project's metadata is in pyproject.toml."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class BuildWithCMake(build_ext):
    def run(self) -> None:
        if importlib.util.find_spec("torch") is None:
            sys.exit(
                "torch_mydev must be built against the PyTorch it will run with. "
                "Install torch and setuptools, then add --no-build-isolation to this pip command."
            )
        if self.inplace or self.editable_mode:
            folder, options = ROOT / "build", []
        else:
            package = Path(self.build_lib).resolve() / "torch_mydev"
            folder, options = ROOT / "build" / "wheel", [f"-DMYDEV_PACKAGE_DIR={package}", "-DMYDEV_BUILD_TESTS=OFF"]
        configure = ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}"]
        subprocess.run([*configure, *options], check=True)
        subprocess.run(["cmake", "--build", folder, "--target", "plugin"], check=True)


setup(ext_modules=[Extension("torch_mydev._C", sources=[])], cmdclass={"build_ext": BuildWithCMake})
