"""Strict mode names each planted fault with its line, and is silent once the fault is mended."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.simulator

HERE = Path(__file__).parent
# What a report calls each file.
SOURCES = {"planted_faults.py": HERE / "planted_faults.py", "kernel.cu": HERE / "planted_faults.cu"}
THREAD = r"thread \(\d+,0,0\)"
OTHER_BLOCK = rf"with no fence and atomic since {THREAD} of block \(\d,0,0\) wrote it"
FAULTS = {
    "load_mask": r"out-of-bounds read .* byte 2000 of 'x'\).* block \(3,0,0\), thread \(116,0,0\)",
    "helper_overrun": r"out-of-bounds write .* byte 2000 of 'out'\).* block \(3,0,0\), thread \(116,0,0\)",
    "plain_sum": rf"global-memory race: byte 0 of 'out' is read {OTHER_BLOCK}",
    "overlapping_tiles": rf"global-memory race: byte (508|1016|1524) of 'out' is written {OTHER_BLOCK}",
    "scratch_barrier": rf"global-memory race: byte \d+ of 'x' is written with no barrier since {THREAD} .* read it",
    "early_unlock": rf"global-memory race: byte \d+ of 'out' is read {OTHER_BLOCK}",
    "missing_unlock": r"deadlock: threads wait at a lock or flag that never changes",
    "overrun": r"out-of-bounds read .* byte 2000 of parameter 0\).* block \(3,0,0\), thread \(115,0,0\)",
    "misaligned": r"misaligned read of 16 bytes .* byte 8 of parameter 0",
    "shared_overrun": r"out-of-bounds write .* 512 bytes of shared memory.* thread \(127,0,0\)",
    "shared_barrier": rf"shared-memory race: address \d+ is written with no barrier since {THREAD} read it",
    "copy_wait": rf"shared address 0 is read before {THREAD} has waited",
    "plain_add": rf"global-memory race: byte 8 of parameter 1 is read {OTHER_BLOCK}",
    "last_block_fence": rf"global-memory race: byte \d+ of parameter 0 is read {OTHER_BLOCK}",
    "deadlock": r"deadlock: .* while thread \(0,0,0\) waits at",
}


@pytest.fixture(scope="module")
def reports():
    command = [sys.executable, "-c", f"import planted_faults; planted_faults.main({list(FAULTS)})"]
    settings = {"MYDEV_SIM_STRICT": "1", "MYDEV_DEVICE_COUNT": str(len(FAULTS))}
    done = subprocess.run(command, cwd=HERE, env=os.environ | settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def marked_lines(fault, role):
    return {
        (name, str(number))
        for name, path in SOURCES.items()
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search(rf"(#|//) {fault}: .*{role}", line)
    }


def named_lines(text):
    return set(re.findall(r"(planted_faults\.py|kernel\.cu):(\d+)", text))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_with_its_line_and_the_other_partys(reports, fault):
    mended, report = reports[fault]
    assert mended == ""
    assert re.search(FAULTS[fault], report), report
    what, where = report.split(", in kernel ")
    assert named_lines(where) == marked_lines(fault, "fault") != set(), report
    assert named_lines(what) == marked_lines(fault, "other"), report


def test_the_manuals_planted_faults_give_the_reports_that_it_shows(run_python):
    page = (HERE.parents[2] / "docs/checking-kernels.md").read_text()
    source = re.search(r'SOURCE = """\\\n(.*?)"""', page, re.DOTALL)[1]
    faulty = [source.replace(*edit) for edit in re.findall(r"```diff\n-(.*)\n\+(.*)\n", page)]
    result = run_python(
        f"""
        import torch, torch_mydev
        for index, source in enumerate({faulty!r}):
            x, total = torch.ones(3, 100).to(f"mydev:{{index}}"), torch.zeros(()).to(f"mydev:{{index}}")
            torch.mydev.compile_kernel(source, "sum_squares")(3, 64, (total, x, 100))
            try:
                torch.mydev.synchronize(index)
            except RuntimeError as error:
                print(error)
        """,
        MYDEV_SIM_STRICT=1,
        MYDEV_DEVICE_COUNT=len(faulty),
    )
    reports = re.findall(r"```text\n((?:out-of|shared-|global-).*?)\n```", page, re.DOTALL)
    assert len(reports) == len(faulty) == 3
    for report in reports:
        assert re.search(".*".join(map(re.escape, report.replace("\n", " ").split("..."))), result.stdout), result
