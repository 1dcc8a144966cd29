"""ptxas accepts every kernel on every architecture. The kernels are those that the last run of test/python used."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch_mydev import kernels
from used_kernels import recorded_kernels

KERNEL_FOLDER = Path(__file__).parents[2] / "csrc/cuda"
DECLARATION = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((?:[^()]|\([^()]*\))*\)\s*)?(\w+)\s*\(")
MUST_NOT_SPILL = {"attention", "attention_backward", "gemm", "gemv", "grouped_gemm", "packed_gemv"}
# BFloat16 takes the same registers as Half, so one variant of it is enough.
ONLY_ONCE = "BFloat16"


@pytest.fixture(scope="module")
def used(pytestconfig):
    """The prelude and instantiation of each use, by the name of the kernel."""
    uses = defaultdict(list)
    for prelude, instantiation in sorted(recorded_kernels(pytestconfig)):
        uses[instantiation.partition("<")[0]].append((prelude, instantiation))
    assert uses, "Run the suite first: MYDEV_ENGINE=sim pytest test/python"
    return uses


def test_the_suite_has_run_every_kernel(used):
    source = "".join(path.read_text() for path in KERNEL_FOLDER.rglob("*.cuh"))
    declared = DECLARATION.findall(source)
    assert len(declared) == len(re.findall(r"__global__\s", source)), "DECLARATION misses a kernel"
    assert set(declared) - used.keys() == set()


def variants_to_compile(name, uses):
    if name not in MUST_NOT_SPILL:
        return uses[:1]
    return [use for use in uses if ONLY_ONCE not in use[1]] + [use for use in uses if ONLY_ONCE in use[1]][:1]


def complaint(prelude, instantiation, architecture):
    if architecture < 80:
        instantiation = re.sub(r"(MmaLoop<\w+,\d+,\d+),\d", r"\1,2", instantiation)  # As the launcher would choose.
    try:
        log = kernels.compiler_log(prelude, instantiation, architecture)
    except RuntimeError as error:
        # The launchers give such types to ordinary cores there.
        return None if architecture < 80 and '"needs sm_80"' in str(error) else str(error)
    assert f"for 'sm_{architecture}'" in log
    spills = re.search(r"\b[1-9]\d* bytes spill \w+", log)
    # Attention's tiles are sized for cards whose copies to shared memory take no registers.
    may_spill = instantiation.partition("<")[0] not in MUST_NOT_SPILL or (architecture < 80 and "attention" in prelude)
    return f"{instantiation}: {spills[0]}" if spills and not may_spill else None


@pytest.mark.parametrize("architecture", [75, 80, 89, 90])
def test_ptxas_accepts_every_kernel_and_no_product_spills(used, architecture):
    variants = [use for name, uses in used.items() for use in variants_to_compile(name, uses)]
    with ThreadPoolExecutor(2) as pool:
        complaints = list(pool.map(lambda use: complaint(*use, architecture), variants))
    assert [text for text in complaints if text] == []


@pytest.mark.parametrize(("architecture", "streamed", "most_bytes"), [(75, 16, 32), (100, 64, 16), (120, 32, 0)])
def test_the_attention_kernel_with_the_most_registers_hardly_spills_elsewhere(architecture, streamed, most_bytes):
    prelude = '#include "csrc/cuda/attention/attention_backward.cuh"\n'
    log = kernels.compiler_log(prelude, f"attention_backward<Half,128,64,{streamed},true,kKeys>", architecture)
    assert int(re.search(r"(\d+) bytes spill stores", log)[1]) <= most_bytes
