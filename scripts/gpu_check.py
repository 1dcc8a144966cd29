"""First contact with a GPU: builds offline, runs the tests on it, times it beside torch.cuda, and writes one report.

It needs .gpu-kit (`make gpu-kit`) unless Abseil and GoogleTest are installed. MYDEV_ENGINE=sim rehearses it.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".gpu-kit"
BUILD = ROOT / "build" / "gpu-check"
UNPACKED = BUILD / "kit"
REPORT = Path(os.environ.get("GPU_CHECK_REPORT", ROOT / "reports" / "gpu-check.md"))
ENGINE = os.environ.get("MYDEV_ENGINE") or "cuda"
SECONDS = float(os.environ.get("GPU_CHECK_SECONDS", 570))
REPORTED_LINES = 150


class Check:
    def __init__(self) -> None:
        self.deadline = time.monotonic() + SECONDS
        self.rows: list[str] = []
        self.logs: list[str] = []
        self.failed = False
        paths = [ROOT / "python", *KIT.glob("*.whl"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {
            **os.environ,
            "MYDEV_ENGINE": ENGINE,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }

    def step(self, name: str, *command: str | Path, share: float = 1) -> bool:
        """Gives the command a share of the time left. The report is rewritten each time, in case we are cut off."""
        start = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            output = process.communicate(timeout=max(1, share * (self.deadline - start)))[0]
            outcome = "passed" if process.returncode == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, outcome = process.communicate()[0], "OUT OF TIME"
        self.failed |= outcome != "passed"
        self.rows.append(f"| {name} | {outcome} | {time.monotonic() - start:.0f} |")
        self.logs += ["", f"## {name}", "", "```", *output.splitlines()[-REPORTED_LINES:], "```"]
        print(self.rows[-1], flush=True)
        self.write_report()
        return outcome == "passed"

    def write_report(self) -> None:
        title = "# GPU check" if ENGINE == "cuda" else f"# Rehearsal on the {ENGINE} engine: nothing here ran on a GPU"
        table = ["| Step | Outcome | Seconds |", "|---|---|---|", *self.rows]
        REPORT.parent.mkdir(parents=True, exist_ok=True)
        REPORT.write_text("\n".join([title, "", *table, *self.logs, ""]))


def main() -> None:
    UNPACKED.mkdir(parents=True, exist_ok=True)
    for package in KIT.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, UNPACKED], check=True)

    check = Check()
    libraries = [*UNPACKED.glob("usr/lib/*-linux-gnu"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    check.environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    python, cores = sys.executable, str(os.cpu_count())
    options = [f"-DPython_EXECUTABLE={python}", f"-DCMAKE_PREFIX_PATH={UNPACKED / 'usr'}"]
    pytest_options = ("-n", str(min(int(cores), 12)), "--show-capture=no", "--disable-warnings")

    if check.step("Configure", "cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *options) and check.step(
        "Build", "cmake", "--build", BUILD, "-j", cores, "--target", "plugin"
    ):
        check.step("Machine", python, "-m", "torch_mydev", share=0.2)
        offline = ("-m", "not pretrained and not slow")
        check.step("Tests", python, "-m", "pytest", "-q", "--tb=short", *offline, *pytest_options, share=0.5)
        check.step("Kernel times", python, "-m", "benchmarks.kernels", share=0.25)
        opinfo_share = "1" if ENGINE == "cuda" else "0.05"
        check.step("OpInfo", python, "test/conformance", "--share", opinfo_share, *pytest_options, share=0.5)
        if ENGINE == "cuda":
            table = ("--engine", "cuda", "--all", "--sides", "mydev", "--rounds", "3")
            check.step("Model times", python, "-m", "benchmarks", *table)
    print(f"Report: {REPORT}")
    sys.exit(check.failed)


if __name__ == "__main__":
    main()
