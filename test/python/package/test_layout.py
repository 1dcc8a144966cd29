"""The lint of the tree's layout finds each kind of fault."""

from pathlib import PurePath

import pytest

from scripts.check_layout import problems


def lint(root, files):
    for name, included in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"#include {included}\n" if included else "")
    return problems(root, list(map(PurePath, files)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"test/ops/test_{i}.py": "" for i in range(31)}, "test/ops holds 31 modules"),
        ({"torch_ext/bridge/a.cpp": '"torch_ext/device/b.h"'}, "torch_ext/device is not below torch_ext/bridge"),
        ({"torch_ext/host/gemm/a.cpp": '"torch_ext/cuda/gemm/b.h"'}, "torch_ext/cuda is not below torch_ext/host"),
        ({"csrc/cuda/gemm/a.h": '"csrc/cuda/conv/b.h"', "csrc/cuda/conv/c.cuh": '"csrc/cuda/gemm/a.h"'}, "each other"),
        ({"torch_ext/common/a.cpp": "<ATen/native/Pool.h>"}, "includes ATen/native"),
        ({"torch_ext/other/a.cpp": ""}, "is a new layer"),
    ],
)
def test_a_fault_is_named(tmp_path, files, message):
    [problem] = lint(tmp_path, files)
    assert message in problem


def test_a_header_and_its_source_are_one_module(tmp_path):
    files = {f"csrc/cuda/gemm/{i}{suffix}": '"csrc/core/status.h"' for i in range(30) for suffix in (".h", ".cc")}
    assert lint(tmp_path, files) == []
