"""What a GPU is asked to do, the most telling first."""

import os
import sys
from pathlib import Path

from gpu_check.visit import Step

TESTS = Path("test/python")
PYTEST_OPTIONS = [
    *("-p", "gpu_check.pytest_plugin", "-q", "--tb=short", "--disable-warnings", "--continue-on-collection-errors"),
    *("-n", str(min(os.cpu_count() or 1, 12)), "--max-worker-restart=100", "-o", "faulthandler_timeout=150"),
]
PYTEST = [sys.executable, "-m", "pytest", *PYTEST_OPTIONS]


def sanitizer(tool: str, *families: str) -> Step:
    options = ["--tool", tool, "--error-exitcode=1", "--report-api-errors=no", "--print-limit=20"]
    files = [TESTS / "ops" / f"test_{family}.py" for family in families]
    # An overrun into the next block of a cached segment would go unseen.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return Step(60, ["compute-sanitizer", *options, *PYTEST, "-m", "not slow", *files], variables)


def all_steps(rehearsing: bool) -> dict[str, Step]:
    small = ["--rehearse"] if rehearsing else []
    models = [sys.executable, "-m", "benchmarks", "--engine", "cuda", "--rounds", "3", *small]
    opinfo = ["--dtypes", "float32,bfloat16", "--share", "0.02" if rehearsing else "1"]
    libraries = [TESTS / "simulator/test_blas.py", TESTS / "distributed/test_torch_distributed.py"]
    return {
        "tests": Step(200, [*PYTEST, "-m", "not pretrained and not slow", *(f"--ignore={file}" for file in libraries)]),
        "libraries": Step(40, [*PYTEST, "-m", "", *libraries]),
        "models": Step(120, models),
        "kernels": Step(40, [sys.executable, "-m", "benchmarks.kernels", *small]),
        "memcheck": sanitizer("memcheck", "attention_kernels", "convolution_kernels", "layout_kernels", "sort"),
        "racecheck": sanitizer("racecheck", "attention_kernels", "normalize", "scan"),
        "opinfo": Step(120, [sys.executable, "test/conformance", *opinfo, *PYTEST_OPTIONS]),
        "compiled": Step(200, [*models, "--all", "--workloads", "train-llama", "decode-llama"]),
    }
