"""Installs the last commit as a user would, in new environments outside the checkout, and runs the main job there.

python scripts/check_install.py [PYTORCH_VERSION...]

The first version also gets a wheel, which is inspected and then offered to the others; they must refuse it.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = ["2.13.0", "2.11.0", "2.14.1"]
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


class Environment:
    def __init__(self, folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.folder = folder

    def python(self, *arguments: str | Path, engine: str = "host", must_say: str | None = None) -> None:
        """Runs Python with no CUDA toolkit in sight. With `must_say`, it must fail with those words."""
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CUDA_HOME")}
        variables |= {"MYDEV_ENGINE": engine, "MYDEV_FALLBACK": "error", "MYDEV_CACHE_DIR": str(self.folder / "cache")}
        command = ["unshare", "-rm", "sh", "-c", HIDE_TOOLKIT, "sh", self.folder / "bin" / "python", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        if (done.returncode == 0) != (must_say is None) or (must_say or "") not in done.stderr:
            sys.exit(f"{arguments} did not end as it should:\n{done.stdout}{done.stderr}")
        print(f"Refused with '{must_say}'\n" if must_say else done.stdout, end="", flush=True)

    def pip(self, *arguments: str | Path, must_say: str | None = None) -> None:
        self.python("-m", "pip", "-q", *arguments, must_say=must_say)

    def run_main_job(self) -> None:
        for engine in ("host", "sim"):
            self.python(ROOT / "examples" / "generate.py", engine=engine)
            self.python("-c", SMOKE_TEST, engine=engine)


def inspect_wheel(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        megabytes = sum(member.file_size for member in archive.infolist()) / 1e6
        # pip builds, and the environments lie, in the temporary folder.
        build_paths = re.compile(f"{ROOT}|{tempfile.gettempdir()}/(pip-|mydev-)".encode())
        leaking = [name for name in archive.namelist() if build_paths.search(archive.read(name))]
    print(f"{wheel.name}: {megabytes:.1f} MB installed; files with a path of this machine: {leaking}")
    if leaking or megabytes > MAX_INSTALLED_MEGABYTES:
        sys.exit(1)


def main(versions: list[str], wheels: Path) -> None:
    source = f"git+file://{ROOT}"
    for version in versions:
        with tempfile.TemporaryDirectory(prefix="mydev-") as folder:
            environment = Environment(Path(folder))
            if version == versions[0]:
                environment.pip("install", source, must_say="--no-build-isolation")
            environment.pip("install", "--no-compile", f"torch=={version}", TRANSFORMERS)
            if version == versions[0]:
                environment.pip("wheel", "--no-deps", "--no-cache-dir", "-w", wheels, source)
                wheel = next(wheels.glob("*.whl"))
                inspect_wheel(wheel)
                environment.pip("install", f"{wheel}[cuda]")
            else:
                environment.pip("install", wheel)
                environment.python("-c", "import torch_mydev", must_say=f"built for PyTorch {versions[0]}")
                environment.pip("uninstall", "-y", "torch_mydev")
                environment.pip("install", "--no-cache-dir", f"torch_mydev[cuda] @ {source}")
            environment.run_main_job()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="mydev-") as wheels:
        main(sys.argv[1:] or VERSIONS, Path(wheels))
