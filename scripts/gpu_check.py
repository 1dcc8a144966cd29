"""First contact with a GPU: builds offline, runs the tests on it, times it beside torch.cuda, and writes one report.

It needs .gpu-kit (`make gpu-kit`) unless Abseil and GoogleTest are installed. MYDEV_ENGINE=sim rehearses it.
Arguments choose among the steps that follow the build: tests, kernels, opinfo, models.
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
GRACE_SECONDS = 15
REPORTED_LINES = 400


def interrupt(process: subprocess.Popen[str]) -> str:
    """pytest and the benchmark answer Ctrl-C with what they have so far."""
    os.killpg(process.pid, signal.SIGINT)
    try:
        return process.communicate(timeout=GRACE_SECONDS)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()[0]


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
            # A rehearsal is of the usual machine: one H100.
            "MYDEV_SIM_ARCH": os.environ.get("MYDEV_SIM_ARCH", "90"),
            "MYDEV_DEVICE_COUNT": os.environ.get("MYDEV_DEVICE_COUNT", "1"),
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
            # A shell ignores Ctrl-C on behalf of its background jobs, and they pass that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            output = process.communicate(timeout=max(1, share * (self.deadline - start)))[0]
            outcome = "passed" if process.returncode == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            output, outcome = interrupt(process), "OUT OF TIME"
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


def python_steps() -> dict[str, tuple[float, list[str]]]:
    """Each step's weight in the sharing of time, and its arguments to Python."""
    options = ["-n", str(min(os.cpu_count() or 1, 12)), "--show-capture=no", "--disable-warnings"]
    steps = {
        "tests": (4, ["-m", "pytest", "-q", "--tb=short", "-m", "not pretrained and not slow", *options]),
        "kernels": (1, ["-m", "benchmarks.kernels"]),
        "opinfo": (2, ["test/conformance", "--share", "1" if ENGINE == "cuda" else "0.05", *options]),
    }
    if ENGINE == "cuda":
        steps["models"] = (2, ["-m", "benchmarks", "--engine", "cuda", "--all", "--sides", "mydev", "--rounds", "3"])
    return steps


def main(chosen: list[str]) -> None:
    steps = python_steps()
    if unknown := set(chosen) - set(steps):
        sys.exit(f"There is no step {unknown.pop()!r} on the {ENGINE} engine. Choose from: {' '.join(steps)}.")
    steps = {name: steps[name] for name in chosen or steps}
    UNPACKED.mkdir(parents=True, exist_ok=True)
    for package in KIT.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, UNPACKED], check=True)

    check = Check()
    libraries = [*UNPACKED.glob("usr/lib/*-linux-gnu"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    check.environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    python, cores = sys.executable, str(os.cpu_count())
    options = [f"-DPython_EXECUTABLE={python}", f"-DCMAKE_PREFIX_PATH={UNPACKED / 'usr'}"]

    if check.step("Configure", "cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *options) and check.step(
        "Build", "cmake", "--build", BUILD, "-j", cores, "--target", "plugin"
    ):
        check.step("Machine", python, "-m", "torch_mydev", share=0.2)
        weight_left = sum(weight for weight, _ in steps.values())
        for name, (weight, arguments) in steps.items():
            check.step(name.capitalize(), python, *arguments, share=weight / weight_left)
            weight_left -= weight
    print(f"Report: {REPORT}")
    sys.exit(check.failed)


if __name__ == "__main__":
    main(sys.argv[1:])
