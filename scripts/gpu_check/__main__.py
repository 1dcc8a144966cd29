"""First contact with a GPU: builds offline, runs the tests on it, times it beside torch.cuda, and writes one report.

It needs .gpu-kit (`make gpu-kit`) unless Abseil and GoogleTest are installed. MYDEV_ENGINE=sim rehearses it.
Arguments choose among the steps that follow the build.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[0] = str(ROOT / "scripts")

from gpu_check.rehearsal import disguise_simulator  # noqa: E402
from gpu_check.steps import all_steps  # noqa: E402
from gpu_check.visit import Visit  # noqa: E402

KIT = ROOT / ".gpu-kit"
BUILD = ROOT / "build" / "gpu-check"
UNPACKED = BUILD / "kit"
REPORT = Path(os.environ.get("GPU_CHECK_REPORT", ROOT / "reports" / "gpu-check.md"))
SECONDS = float(os.environ.get("GPU_CHECK_SECONDS", 570))
REHEARSING = os.environ.get("MYDEV_ENGINE") == "sim"


def prepend(variable: str, *paths: Path) -> None:
    os.environ[variable] = os.pathsep.join(map(str, filter(None, [*paths, os.environ.get(variable)])))


def unpack_kit() -> None:
    UNPACKED.mkdir(parents=True, exist_ok=True)
    for package in KIT.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, UNPACKED], check=True)
    for wheel in KIT.glob("*.whl"):
        shutil.unpack_archive(wheel, UNPACKED / "python", "zip")
    prepend("PYTHONPATH", ROOT / "python", ROOT / "scripts", UNPACKED / "python")
    prepend("LD_LIBRARY_PATH", *UNPACKED.glob("usr/lib/*-linux-gnu"))


def build(visit: Visit) -> bool:
    options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_PREFIX_PATH={UNPACKED / 'usr'}"]
    return visit.run("configure", ["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *options]) and visit.run(
        "build", ["cmake", "--build", BUILD, "-j", str(os.cpu_count()), "--target", "plugin"]
    )


def main(chosen: list[str]) -> None:
    steps = all_steps(REHEARSING)
    if unknown := set(chosen) - set(steps):
        sys.exit(f"There is no step {unknown.pop()!r}. Choose from: {' '.join(steps)}.")
    os.chdir(ROOT)
    os.environ.update(MYDEV_ENGINE="cuda", PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    unpack_kit()
    visit = Visit("A rehearsal: nothing here ran on a GPU" if REHEARSING else "GPU check", REPORT, SECONDS)
    if build(visit):
        if REHEARSING:
            prepend("LD_LIBRARY_PATH", *disguise_simulator(ROOT / "python/torch_mydev/lib", BUILD / "rehearsal"))
        # The doctor fails on a wrong result too, and the tests will say more about that.
        visit.run("machine", [sys.executable, "-m", "torch_mydev"], limit=60)
        visit.run_all({name: steps[name] for name in chosen or steps})
    print(visit.summary(), f"Report: {REPORT}", sep="\n")
    sys.exit(visit.has_failed())


if __name__ == "__main__":
    main(sys.argv[1:])
