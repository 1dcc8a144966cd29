"""Installs the last commit as a user would, in new environments outside the checkout, and runs the main job there.

python scripts/check_install.py [PYTORCH...]

Each PYTORCH is a requirement for pip, or the path of a Python that has PyTorch, whose packages are then borrowed
and left unchanged. Of several, the first gets a wheel, which is inspected and then offered to the others: the same
release must run it, and another must refuse it.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# `==` prefers a CPU build where pip is shown one; `===` takes PyPI's CUDA build.
PYTORCHES = ["torch==2.13.0", "torch===2.13.0", "torch==2.11.0", "torch==2.16.0"]
ENGINES = ["host", "sim", *(["cuda"] if Path("/dev/nvidiactl").exists() else [])]
MAX_INSTALLED_MEGABYTES = 30
TRANSFORMERS = re.findall(r"transformers==\S+", (ROOT / "requirements-dev.txt").read_text())[0]
TOOLKITS = " ".join(str(path) for path in Path("/usr/local").glob("cuda*") if not path.is_symlink())
# In a mount namespace of its own, the command finds the system's CUDA toolkit empty.
HIDE_TOOLKIT = f'for folder in {TOOLKITS}; do mount -t tmpfs none $folder || exit; done; exec "$@"'
SMOKE_TEST = """
import torch, torch_mydev
layers = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(36, 3))
def gradient(model, x):
    return torch.autograd.grad(model(x).softmax(1)[:, 0].sum(), x.requires_grad_())[0].cpu()
x = torch.randn(4, 2, 5, 5, requires_grad=True)
expected = gradient(layers, x)
for model in layers.to("mydev"), torch.compile(layers):
    torch.testing.assert_close(gradient(model, x.to("mydev")), expected)
print("Eager and compiled gradients agree: PyTorch", torch.__version__, "engine", torch.mydev.engine())
"""


def output_of(python: str | Path, code: str) -> str:
    return subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=True).stdout.strip()


class Environment:
    def __init__(self, folder: Path, base: str | None) -> None:
        subprocess.run([base or sys.executable, "-m", "venv", folder], check=True)
        self.folder = folder
        if base:
            # --system-site-packages would miss the packages of a base that is a virtual environment itself.
            borrowed = output_of(base, "import site; print(*site.getsitepackages(), sep='\\n')")
            (next(folder.glob("lib/python*/site-packages")) / "borrowed.pth").write_text(borrowed)

    def pytorch(self) -> str:
        return output_of(self.folder / "bin" / "python", "import torch; print(torch.__version__)")

    def run(self, *arguments: str | Path, engine: str = "host", must_say: str | None = None) -> None:
        """Runs a command with no CUDA toolkit in sight. With `must_say`, it must fail with those words."""
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CUDA_HOME")}
        variables |= {"MYDEV_ENGINE": engine, "MYDEV_FALLBACK": "error", "MYDEV_CACHE_DIR": str(self.folder / "cache")}
        command = ["unshare", "-rm", "sh", "-c", HIDE_TOOLKIT, "sh", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        if (done.returncode == 0) != (must_say is None) or (must_say or "") not in done.stderr:
            sys.exit(f"{arguments} did not end as it should:\n{done.stdout}{done.stderr}")
        print(f"Refused with '{must_say}'\n" if must_say else done.stdout, end="", flush=True)

    def python(self, *arguments: str | Path, engine: str = "host", must_say: str | None = None) -> None:
        self.run(self.folder / "bin" / "python", *arguments, engine=engine, must_say=must_say)

    def pip(self, *arguments: str | Path, must_say: str | None = None) -> None:
        self.python("-m", "pip", "-q", *arguments, must_say=must_say)

    def run_main_job(self) -> None:
        for engine in ENGINES:
            self.python(ROOT / "scripts" / "check_chat.py", engine=engine)
            self.python("-c", SMOKE_TEST, engine=engine)

    def run_cpp_example(self) -> None:
        prefix = output_of(self.folder / "bin" / "python", "import torch_mydev; print(torch_mydev.cmake_prefix_path)")
        self.run("cmake", "-S", ROOT / "examples" / "cpp", "-B", "cpp", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.run("cmake", "--build", "cpp")
        for engine in ENGINES:
            self.run("cpp/train", engine=engine)


def inspect_wheel(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        megabytes = sum(member.file_size for member in archive.infolist()) / 1e6
        # pip builds, and the environments lie, in the temporary folder.
        build_paths = re.compile(f"{ROOT}|{tempfile.gettempdir()}/(pip-|mydev-)".encode())
        leaking = [name for name in archive.namelist() if build_paths.search(archive.read(name))]
    print(f"{wheel.name}: {megabytes:.1f} MB installed; files with a path of this machine: {leaking}")
    if leaking or megabytes > MAX_INSTALLED_MEGABYTES:
        sys.exit(1)


def check(pytorch: str, folder: Path, wheels: Path | None) -> None:
    """`wheels` has a folder for the release whose wheel is shared, once there is one."""
    print(f"\n== {pytorch}", flush=True)
    # The pip that comes with Python 3.11 refuses a requirement whose address names no host.
    source = f"git+file://localhost{ROOT}"
    base = pytorch if Path(pytorch).is_file() else None
    environment = Environment(folder, base)
    wheel = next(wheels.glob("*/*.whl"), None) if wheels else None
    if not (wheel or base):
        environment.pip("install", source, must_say="--no-build-isolation")
    environment.pip("install", "--no-compile", TRANSFORMERS, *([] if base else [pytorch]))
    version = environment.pytorch()
    release = version.partition("+")[0]

    if wheels and not wheel:
        environment.pip("wheel", "--no-deps", "--no-cache-dir", "-w", wheels / release, source)
        inspect_wheel(wheel := next(wheels.glob("*/*.whl")))
    if wheel and wheel.parent.name == release:
        environment.pip("install", f"{wheel}[sim]")
    else:
        # Another Python could not even install the wheel.
        if wheel and not base:
            environment.pip("install", wheel)
            environment.python("-c", "import torch_mydev", must_say="was built for PyTorch")
            environment.pip("uninstall", "-y", "torch_mydev")
        environment.pip("install", "--no-cache-dir", f"torch_mydev[cuda] @ {source}")
    if environment.pytorch() != version:
        sys.exit(f"Installing torch_mydev replaced PyTorch {version} with {environment.pytorch()}.")
    environment.run_main_job()
    environment.run_cpp_example()


def main(pytorches: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="mydev-") as wheels:
        for pytorch in pytorches:
            with tempfile.TemporaryDirectory(prefix="mydev-") as folder:
                check(pytorch, Path(folder), Path(wheels) if len(pytorches) > 1 else None)


if __name__ == "__main__":
    main(sys.argv[1:] or PYTORCHES)
