import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch_mydev
from torch.jit._script import script  # PyTorch 2.16 has no public name for it.

EXAMPLE = Path(__file__).parents[3] / "examples" / "cpp"


# One build serves both engines, which each test names itself.
pytestmark = pytest.mark.host_engine
on_each_engine = pytest.mark.parametrize("engine", ["host", "sim"])


def output_of(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run(program, engine, *arguments):
    return output_of(program, *arguments, MYDEV_ENGINE=engine)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpp")
    source, build = shutil.copytree(EXAMPLE, folder / "source"), folder / "build"
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={torch_mydev.cmake_prefix_path}")
    output_of("cmake", "--build", build)
    return build


def test_the_same_prefix_finds_torch(tmp_path):
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(existing CXX)", "find_package(Torch 2 REQUIRED)"]
    lines += ["find_package(TorchMydev REQUIRED)", 'message(STATUS "Found: ${TORCH_LIBRARIES}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    command = [
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={torch_mydev.cmake_prefix_path}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    # The package of a CUDA build, once found, stops on a machine without the whole toolkit.
    wants_toolkit = torch.version.cuda and "Your installed Caffe2 version uses CUDA" in done.stderr
    assert "Found: torch;" in done.stdout or wants_toolkit, done.stderr


@on_each_engine
def test_a_libtorch_program_built_outside_the_tree_trains_without_python(build, engine):
    losses = [float(loss) for loss in re.findall(r"on mydev:0: (\S+)", run(build / "train", engine))]
    assert len(losses) == 5 and losses[-1] < losses[0] / 10
    assert not re.search(r"lib(torch_)?python[^/\s]*\.so", output_of("ldd", build / "train"))


class Doubled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(self):
        return self.weight * 2


@on_each_engine
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_program_loads_torchscript_onto_the_device_and_runs_its_own_op(build, engine, tmp_path):
    script(Doubled()).save(tmp_path / "module.pt")
    assert run(build / "own_op", engine, tmp_path / "module.pt").split() == ["mydev:0", str(2**3 + 4**3)]
