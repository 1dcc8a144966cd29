"""Choosing cuBLASLt, and products through it. The setting is read at start-up, so each test is a new process."""

import os
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.cuda_engine

SIMULATED = torch.mydev.engine() == "sim"
slow_on_the_simulator = pytest.mark.slow if SIMULATED else lambda test: test


def run_tests(run_python, file, *options, **settings):
    arguments = ["-q", "-p", "no:cacheprovider", str(Path(__file__).parents[1] / file), *options]
    result = run_python(f"import sys, pytest; sys.exit(pytest.main({arguments!r}))", **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "refuses a call" not in result.stdout + result.stderr
    assert "Matmul failed" not in result.stdout + result.stderr


@pytest.mark.simulator
@pytest.mark.devices(3)
def test_the_stand_in_accepts_our_calls(run_python):
    run_tests(run_python, "simulator/blas_checks.py", "-s", MYDEV_BLAS="cublaslt", MYDEV_SIM_STRICT=1)


@slow_on_the_simulator
def test_the_tests_of_products_pass_through_the_library(run_python):
    # These two are about our own kernels' tiles and instructions.
    run_tests(
        run_python, "ops/test_matmul_kernels.py", "-s", "-k", "not large_tiles and not sm_75", MYDEV_BLAS="cublaslt"
    )


@pytest.mark.simulator
def test_bad_settings_name_the_cure_and_the_doctor_says_what_is_in_use(run_python, tmp_path):
    (tmp_path / "libcublasLt.so.13").write_text("This is no library.")
    result = run_python(
        f"""
        import os, torch, torch_mydev
        from torch_mydev.__main__ import examine
        for choice, path in [("cublas", ""), ("cublaslt", {os.fspath(tmp_path)!r}), ("", "")]:
            os.environ.update(MYDEV_BLAS=choice, MYDEV_CUBLASLT_PATH=path)
            report = examine()
            print(report["libraries"]["cuBLASLt"] if report["ok"] else report["reason"].replace("\\n", " "))
        """
    )
    misspelt, damaged, default = result.stdout.splitlines()
    assert "MYDEV_BLAS is 'cublas'. Set it to one of: auto, own, cublaslt." in misspelt
    assert "libcublasLt.so.13: file too short" in damaged and "pip install nvidia-cublas" in damaged
    assert default == "not used (the simulator runs our own kernels)"
