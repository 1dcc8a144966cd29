"""The simulator's instructions, as other compilers use them. A card's architecture is settled at start-up."""

from pathlib import Path

import pytest


@pytest.mark.simulator
@pytest.mark.parametrize("selection", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_triton_and_nvrtc_kernels_match_the_cpu_on_a_strict_sm_90(run_python, selection):
    arguments = ["-q", "-p", "no:cacheprovider", "-m", selection, *map(str, Path(__file__).parent.glob("*_checks.py"))]
    result = run_python(f"import pytest; exit(pytest.main({arguments!r}))", MYDEV_SIM_ARCH=90, MYDEV_SIM_STRICT=1)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
