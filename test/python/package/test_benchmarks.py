"""The benchmark reports what it measured, and refuses to time a wrong answer."""

import json
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.report import Report
from benchmarks.runner import Result, SideFailed, check_agreement, measure
from benchmarks.sides import Side
from benchmarks.workloads import Workload

pytestmark = pytest.mark.host_engine


def timed(*seconds):
    return Result(list(seconds), {"peak_bytes": 3 << 20, "fallbacks": {}})


@pytest.fixture
def report():
    results = {
        "bert": {"stock": timed(0.8), "mydev": timed(0.1, 0.2, 0.9)},
        "vit": {"stock": timed(0.5), "mydev": timed(0.5)},
        "whisper": {"stock": timed(0.5), "mydev": Result(error="it broke")},
        "add": {"stock": timed(9e-6), "mydev": timed(1e-6)},
    }
    return Report("A processor.", ["stock", "mydev"], results)


def test_the_table_has_medians_ratios_memory_and_failures(report):
    text = report.markdown()
    assert "| BERT-base, 128 tokens | 800 ms ±0% | 200 ms ±100% (**4.00x**) |" in text
    assert "| Geometric mean of the models |  | **2.00x** of 2 |" in text
    assert "| BERT-base, 128 tokens | 3 | 3 |" in text
    assert "mydev failed on whisper: it broke" in text


def test_the_chart_shows_the_ratios(report, tmp_path):
    report.write_chart(tmp_path / "chart.svg")
    assert ">4.00<" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    ("output", "expected"),
    [([1.0, 2.01], [1.0, 2.0]), ([1.0, np.nan], [1.0, 2.0]), ([50001], [50000]), ([1.0], [1.0, 1.0])],
)
def test_a_different_output_is_refused(output, expected):
    check_agreement(np.array(expected), np.array(expected), Workload.tolerance)
    with pytest.raises(SideFailed):
        check_agreement(np.array(output), np.array(expected), Workload.tolerance)


def test_a_side_that_crashes_is_reported_with_its_last_words():
    (result,) = measure("add", [Side("broken", "no_such_device")], "host", pretrained=False, rounds=1).values()
    assert "no_such_device" in result.error
    assert not result.seconds


def test_a_side_on_the_cuda_engine_agrees_and_reports_the_devices_memory():
    results = measure("train-mlp", [Side("stock", "cpu"), Side("mydev", "mydev")], "sim", pretrained=False, rounds=1)
    assert results["mydev"].error is None
    assert 0 < results["mydev"].facts["peak_bytes"] < 10 << 20


def test_ctrl_c_leaves_the_table_of_what_was_measured():
    command = [sys.executable, "-m", "benchmarks", "--workloads", "add", "bert", "--rounds", "1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[3]}
    run = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options)
    next(line for line in run.stderr if "BERT" in line)
    run.send_signal(signal.SIGINT)
    table = run.communicate(timeout=120)[0]
    assert "| x + x, 8 elements |" in table and "BERT" not in table and run.returncode == 1


def test_the_command_times_both_sides(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--workloads", "add", "--rounds", "2", "--json", tmp_path / "r.json"]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "| x + x, 8 elements |" in run.stdout
    results = json.loads((tmp_path / "r.json").read_text())["results"]["add"]
    assert {side: len(result["seconds"]) for side, result in results.items()} == {"stock": 2, "mydev": 2}


def test_the_installed_command_compares_every_workload_and_refuses_the_simulator(run_python):
    code = """
        import runpy, sys, torch_mydev._bench
        torch_mydev._bench._TURN_SECONDS, sys.argv[1:] = 1e-3, ["bench", "--seconds", "0"]
        runpy.run_module("torch_mydev", run_name="__main__")
    """
    done = run_python(code)
    *ratios, mean = (float(line.split()[-1][:-1]) for line in done.stdout.splitlines() if line.endswith("x"))
    assert len(ratios) == 7 and mean == pytest.approx(statistics.geometric_mean(ratios), rel=0.02), done
    assert "say nothing about a GPU" in run_python(code, MYDEV_ENGINE="sim").stderr
