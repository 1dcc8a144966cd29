"""Source as people save it, and text that must never become source or a path."""

import pytest
import torch
from torch_mydev import kernels

pytestmark = pytest.mark.cuda_engine

SOURCE = """#include "csrc/cuda/kernels/types.cuh"
#define VALUE \\
  7
// Größe
__global__ void store(int32_t* out) { *out = VALUE; }
"""


def stored_by(source, device):
    out = torch.zeros(1, dtype=torch.int32, device=device)
    torch.mydev.compile_kernel(source, "store")(args=(out,))
    return out.item()


@pytest.mark.parametrize(
    "source",
    ["\ufeff" + SOURCE.replace("\n", "\r\n"), SOURCE.replace("\n", "\r"), SOURCE + "// C:\\kernels\\"],
    ids=["windows", "carriage-returns", "last-backslash"],
)
def test_source_compiles_however_it_was_saved(source, device):
    assert stored_by(source, device) == 7


def test_utf_16_that_was_read_as_bytes_is_named():
    with pytest.raises(RuntimeError, match=r"NUL character.*utf-16"):
        torch.mydev.compile_kernel(SOURCE.encode("utf-16"), "store")


def test_a_kernel_that_includes_a_file_is_never_stale(tmp_path, device):
    header = tmp_path / "value.h"
    source = f'#include "{header}"\n__global__ void store(int* out) {{ *out = VALUE; }}'
    header.write_text("#define VALUE 1\n")
    assert stored_by(source, device) == 1
    header.write_text("#define VALUE 2\n")
    assert stored_by(source, device) == 2


def test_a_kernels_name_and_the_cache_folder_are_taken_literally(run_python, tmp_path):
    folder = tmp_path / "my cache; $(x) 'é' %s"
    code = """
        import torch, torch_mydev
        torch.mydev.compile_kernel("template <int> __global__ void k() {}", "k<4/*/../../*/ /2>")()
    """
    done = run_python(code, MYDEV_CACHE_DIR=folder)
    assert done.returncode == 0, done.stderr
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert entry.parent == folder / "kernels" and entry.stem.isalnum()


def test_an_assertions_message_reaches_the_user_and_no_kernel(device):
    message = "\"); }\n#error ''' \\ %s costs $0"
    torch._assert_async(torch.zeros(1, device=device), message)
    with pytest.raises(RuntimeError) as error:
        torch.mydev.synchronize()
    assert message in str(error.value)
    assert not any("#error" in "".join(use) for use in kernels.used_kernels())
