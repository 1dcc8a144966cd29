"""A short visit to a GPU yields what it can, whatever goes wrong."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch_mydev
from gpu_check.rehearsal import disguise_simulator
from gpu_check.steps import PYTEST
from gpu_check.visit import Step, Visit

SCRIPTS = Path(__file__).parents[3] / "scripts"
pytestmark = pytest.mark.simulator


def python(code):
    return [sys.executable, "-uc", code]


def test_a_step_that_hangs_leaves_its_output_and_time_for_the_next(tmp_path):
    visit = Visit("Title", tmp_path / "report.md", 60)
    hangs, fails = python("import time; print('so far'); time.sleep(99)"), python("raise SystemExit('the cause')")
    steps = {"hangs": Step(1, hangs), "long": Step(99, fails), "absent": Step(1, ["absent"]), "fails": Step(1, fails)}
    visit.run_all(steps)
    summary, report = visit.summary(), visit.report.read_text()
    assert "| hangs | OUT OF TIME |" in summary and "| fails | FAILED |" in summary and visit.has_failed()
    assert "| absent | NOT INSTALLED" in summary and 'STEPS="long"' in summary
    assert "so far" in report and "the cause" in report


def test_output_is_in_the_report_when_the_check_is_killed(tmp_path):
    report, step = tmp_path / "report.md", python("import time; print('so far'); time.sleep(5)")
    code = f"from gpu_check.visit import *; Visit('Title', Path({str(report)!r}), 60).run('step', {step!r})"
    with subprocess.Popen(python(code), cwd=SCRIPTS) as check:
        while check.poll() is None and not (report.exists() and "so far" in report.read_text()):
            time.sleep(0.05)
        check.kill()
    assert check.returncode < 0 and "so far" in report.read_text()


def test_a_crashed_kernel_fails_one_test_on_the_drivers_own_path(tmp_path, monkeypatch):
    (tmp_path / "test_planted.py").write_text(
        "import pytest, torch, torch_mydev\n"
        "def test_crash():\n"
        "    torch.mydev.compile_kernel('__global__ void k(int* x) { *x = 1; }', 'k')(args=(None,))\n"
        "    torch.mydev.synchronize()\n"
        "@pytest.mark.parametrize('n', range(5))\n"
        "def test_after(n):\n"
        "    assert torch.mydev.engine() == 'cuda' and torch.ones(n, device='mydev').sum() == n\n"
    )
    monkeypatch.setattr(os, "environ", os.environ.copy())
    libraries = Path(torch_mydev.sim.library_path()).parent
    path = os.pathsep.join(map(str, disguise_simulator(libraries, tmp_path / "driver")))
    modules = os.pathsep.join(sys.path)
    variables = os.environ | {"MYDEV_ENGINE": "cuda", "LD_LIBRARY_PATH": path, "PYTHONPATH": modules}
    variables.pop("PYTEST_XDIST_WORKER", None)
    command = [*PYTEST, "-n", "1", "-c", os.devnull, "-p", "no:cacheprovider", tmp_path]
    output = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300).stdout
    assert "5 passed" in output and "::test_after" not in output
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in output.partition("5 passed")[0]
