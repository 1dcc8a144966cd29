import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch_mydev
from torch.jit._script import script  # PyTorch 2.16 has no public name for it.

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs" / "cpp.md").read_text()
INCLUDE = Path(torch_mydev.__file__).parent / "include"
HEADERS = INCLUDE / "torch_mydev"
RELEASE = re.match(r"\d+\.\d+\.\d+", torch.__version__)[0]
# conda's is a link into its prefix, where the headers are.
LIBTORCH = (Path(torch.__file__).parent / "lib" / "libtorch_cpu.so").resolve().parents[1]
LIBTORCH_INCLUDES = [f"-isystem{LIBTORCH}/include", f"-isystem{LIBTORCH}/include/torch/csrc/api/include"]
COMPILER = os.environ.get("CXX", "c++")
FIND_US, FIND_TORCH = "find_package(TorchMydev REQUIRED)", "find_package(Torch 2 REQUIRED)"
SETS_A_DEVICE = """#include <torch_mydev/mydev.h>
int main() {
  torch_mydev::set_device(2);
  return torch_mydev::current_device() == 2 ? 0 : 1;
}"""

# One build serves both engines, which each test names itself.
pytestmark = pytest.mark.host_engine
on_each_engine = pytest.mark.parametrize("engine", ["host", "sim"])
in_either_order = pytest.mark.parametrize(
    "finds", [(FIND_TORCH, FIND_US), (FIND_US, FIND_TORCH)], ids=["torch_first", "torch_last"]
)


def attempt(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)


def output_of(*command, **variables):
    done = attempt(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def error_of(*command, **variables):
    done = attempt(*command, **variables)
    assert done.returncode != 0, done.stdout
    return " ".join((done.stdout + done.stderr).split())


def run(program, engine, *arguments):
    return output_of(program, *arguments, MYDEV_ENGINE=engine)


def configure(source, *prefixes):
    prefix_path = ";".join(map(str, [*prefixes, torch_mydev.cmake_prefix_path]))
    return "cmake", "-S", source, "-B", source / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix_path}"


def built(source, *prefixes):
    output_of(*configure(source, *prefixes))
    output_of("cmake", "--build", source / "build")
    return source / "build"


def check_syntax(*arguments):
    return COMPILER, "-std=c++20", "-fsyntax-only", "-xc++", *arguments


def from_manual(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def write_project(folder, finds=(FIND_US,), libraries="", source=None):
    """The manual's first program, or a variant of it."""
    project = from_manual("cmake").replace(FIND_US, "\n".join(finds)).replace("PRIVATE", f"PRIVATE {libraries}")
    (folder / "CMakeLists.txt").write_text(project)
    (folder / "first.cpp").write_text(source or from_manual("cpp"))
    return folder


def headers_of_manual():
    """In a row of its table, a name with no folder lies beside the first."""
    rows = [re.findall(r"`([\w/]+\.h)`", line) for line in MANUAL.splitlines() if line.startswith("|")]
    return ["mydev.h", *(str(Path(row[0]).with_name(Path(name).name)) for row in rows for name in row)]


def installed_headers():
    return {
        str(path.relative_to(HEADERS)) for path in HEADERS.rglob("*.h") if not path.is_relative_to(HEADERS / "absl")
    }


def headers_read_for(*names):
    found = output_of(
        COMPILER, "-std=c++20", "-xc++", "-MM", f"-I{HEADERS}", *LIBTORCH_INCLUDES, *(HEADERS / name for name in names)
    )
    return {word.removeprefix(f"{HEADERS}/") for word in found.split() if word.startswith(str(HEADERS))}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return built(shutil.copytree(ROOT / "examples" / "cpp", tmp_path_factory.mktemp("cpp") / "source"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return built(write_project(tmp_path_factory.mktemp("first"))) / "first"


@pytest.fixture
def other_release(tmp_path):
    """As much of a LibTorch 2.3.4 as CMake and the first lines of mydev.h see."""
    files = {
        "lib/libtorch_cpu.so": "",
        "include/torch/csrc/api/include/torch/version.h": '#define TORCH_VERSION \\\n  "2.3.4"\n',
        "share/cmake/Torch/TorchConfig.cmake": f'set(TORCH_INSTALL_PREFIX "{tmp_path}/other")',
        "share/cmake/Torch/TorchConfigVersion.cmake": "set(PACKAGE_VERSION 2.3.4)\nset(PACKAGE_VERSION_COMPATIBLE ON)",
    }
    for name, text in files.items():
        (tmp_path / "other" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "other" / name).write_text(text)
    return tmp_path / "other"


def configures_torch(*command):
    """The package of a CUDA build, once found, stops on a machine without the whole toolkit."""
    done = attempt(*command)
    wants_toolkit = torch.version.cuda and "Your installed Caffe2 version uses CUDA" in done.stderr
    assert done.returncode == 0 or wants_toolkit, done.stderr
    return done.returncode == 0


@on_each_engine
def test_the_manuals_program_runs(first, engine):
    assert re.fullmatch(r"4096 on mydev:0 in \S+ ms\n", run(first, engine))


@pytest.mark.slow
@on_each_engine
def test_a_program_runs_a_package_that_aotinductor_compiled(tmp_path, run_python, engine):
    script = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    done = run_python(f"import os\nos.chdir({str(tmp_path)!r})\n{script}", MYDEV_ENGINE=engine)
    assert done.returncode == 0, done.stderr
    source = re.findall(r"```cpp\n(.*?)```", MANUAL, re.DOTALL)[1]
    printed = run(built(write_project(tmp_path, source=source)) / "first", engine, tmp_path / "model.pt2")
    assert float(printed) == pytest.approx(float(done.stdout), rel=1e-4)


@in_either_order
def test_the_same_prefix_finds_torch(tmp_path, finds):
    configures_torch(*configure(write_project(tmp_path, finds, "torch")))


@in_either_order
def test_the_package_drops_into_a_project_that_finds_stock_torch(tmp_path, finds):
    write_project(tmp_path, finds, "${TORCH_LIBRARIES}", SETS_A_DEVICE)
    if configures_torch(*configure(tmp_path, LIBTORCH)):
        output_of("cmake", "--build", tmp_path / "build")
        for engine in "host", "sim":
            output_of(tmp_path / "build" / "first", MYDEV_ENGINE=engine, MYDEV_DEVICE_COUNT="3")
    assert f"Torch_DIR:PATH={LIBTORCH}/share" in (tmp_path / "build" / "CMakeCache.txt").read_text()


def test_a_program_that_calls_no_op_still_names_its_libtorch_and_no_abseil(tmp_path):
    program = built(write_project(tmp_path, source=SETS_A_DEVICE)) / "first"
    needed = output_of("readelf", "--dynamic", program)
    assert "[libtorch_cpu.so]" in needed and "[libc10.so]" in needed and "absl" not in needed


def test_a_symbol_that_a_library_of_the_project_lacks_is_a_link_error(tmp_path):
    write_project(tmp_path, libraries="incomplete", source="void Call();\nint main() { Call(); }")
    (tmp_path / "incomplete.cpp").write_text("void Missing();\nvoid Call() { Missing(); }")
    with (tmp_path / "CMakeLists.txt").open("a") as project:
        project.write("add_library(incomplete SHARED incomplete.cpp)")
    output_of(*configure(tmp_path))
    assert "Missing()" in error_of("cmake", "--build", tmp_path / "build")


@in_either_order
def test_cmake_refuses_another_release_by_name(tmp_path, other_release, finds):
    error = error_of(*configure(write_project(tmp_path, finds), other_release))
    assert f"built for LibTorch {RELEASE}, but found 2.3.4" in error


def test_the_compiler_refuses_another_release_by_name(other_release):
    other_headers = f"-I{other_release}/include/torch/csrc/api/include"
    error = error_of(*check_syntax(other_headers, *LIBTORCH_INCLUDES, HEADERS / "mydev.h"))
    assert f"built for LibTorch {RELEASE}, but these headers are of 2.3.4" in error


def test_the_library_refuses_another_release_by_name(first, tmp_path):
    source = 'extern "C" unsigned long aoti_torch_abi_version() { return 0x020304UL << 40; }'
    (tmp_path / "other.cpp").write_text(source)
    output_of(COMPILER, "-shared", "-fPIC", tmp_path / "other.cpp", "-o", tmp_path / "other.so")
    error = error_of(first, LD_PRELOAD=str(tmp_path / "other.so"))
    refusal = f"torch_mydev was built for LibTorch {RELEASE}, but the program loaded 2.3.4"
    assert error.startswith(refusal) and f"what(): {refusal}" in error


def test_the_package_has_the_manuals_headers_and_only_those_that_they_need():
    read = headers_read_for(*headers_of_manual(), "torch_ext/compile/aot_model.h")  # Generated code includes it.
    assert installed_headers() == {name for name in read if not name.startswith("absl/")}


def test_the_entry_header_needs_no_other_of_ours_and_no_abseil():
    assert headers_read_for("mydev.h") == {"mydev.h", "torch_ext/mydev.h"}
    assert [path.name for path in INCLUDE.iterdir()] == ["torch_mydev"]


@pytest.mark.slow
@pytest.mark.parametrize("header", sorted(installed_headers()))
def test_each_installed_header_compiles_by_itself(header, tmp_path):
    (tmp_path / "user.cpp").write_text(f'#include "{header}"')
    listing = tmp_path / "user.d"
    output_of(*check_syntax(f"-I{HEADERS}", *LIBTORCH_INCLUDES, "-MD", "-MF", listing, tmp_path / "user.cpp"))
    # An Abseil of the system would stand in for a header that the package lacks.
    assert all(path.startswith(str(HEADERS)) for path in listing.read_text().split() if "/absl/" in path)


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
