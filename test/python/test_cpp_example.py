import re
import shutil
import subprocess
from pathlib import Path

import torch_mydev

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_libtorch_program_built_outside_the_tree_trains_without_python(tmp_path):
    source, build = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "build"
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={torch_mydev.cmake_prefix_path}")
    output_of("cmake", "--build", build)

    losses = [float(loss) for loss in re.findall(r"on mydev:0: (\S+)", output_of(build / "train"))]
    assert len(losses) == 5 and losses[-1] < losses[0] / 10
    assert not re.search(r"lib(torch_)?python[^/\s]*\.so", output_of("ldd", build / "train"))
