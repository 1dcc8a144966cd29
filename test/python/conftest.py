"""The suite runs once for each engine, which MYDEV_ENGINE chooses."""

import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("MYDEV_DEVICE_COUNT", "12")
# A test that passes on the CPU fallback says nothing about a kernel.
os.environ.setdefault("MYDEV_FALLBACK", "error")
# On a GPU too, the suite is about our own kernels. test_blas.py turns cuBLASLt on.
os.environ.setdefault("MYDEV_BLAS", "own")
# Beside a usable torch.cuda the import warns, and some tests want their processes silent.
os.environ.setdefault("PYTHONWARNINGS", "ignore:Importing torch_mydev makes")

import torch
import torch_mydev
from known_failures import mark_known_failures
from used_kernels import forget_kernels, record_kernels

if torch.mydev.engine() == "sim":
    os.environ["NUMBA_CUDA_DRIVER"] = torch_mydev.sim.library_path()

ENGINES_OF_MARKER = {"cuda_engine": {"cuda", "sim"}, "host_engine": {"host"}, "simulator": {"sim"}}


def pytest_configure(config):
    for marker, engines in ENGINES_OF_MARKER.items():
        config.addinivalue_line("markers", f"{marker}: applies only to {' and '.join(sorted(engines))}")
    config.addinivalue_line("markers", "strict: needs the counters or checks of MYDEV_SIM_STRICT=1")
    config.addinivalue_line("markers", "devices(count): needs that many, which a machine with GPUs may lack")
    config.addinivalue_line("markers", "pretrained: downloads a model")
    config.addinivalue_line("markers", "slow: runs in `make conformance`, not in `make test`")


def pytest_sessionstart(session):
    forget_kernels(session.config)


def pytest_sessionfinish(session):
    record_kernels(session.config)


def pytest_report_header():
    return f"mydev engine: {torch.mydev.engine()}, {torch.mydev.device_count()} devices"


def pytest_collection_modifyitems(config, items):
    engine = torch.mydev.engine()

    def applies(item):
        if item.get_closest_marker("strict") and os.environ.get("MYDEV_SIM_STRICT") != "1":
            return False
        if any(marker.args[0] > torch.mydev.device_count() for marker in item.iter_markers("devices")):
            return False
        return all(engine in ENGINES_OF_MARKER.get(marker.name, {engine}) for marker in item.iter_markers())

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    mark_known_failures(items)


@pytest.fixture
def device():
    return "mydev:0"


@pytest.fixture
def run_python():
    """Runs code in a new process, for what is settled at start-up. A variable given as None is unset."""

    def run(code, timeout=600, **variables):
        environment = {name: str(value) for name, value in {**os.environ, **variables}.items() if value is not None}
        command = [sys.executable, "-c", textwrap.dedent(code)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)

    return run
