"""torch.mydev.compile_kernel, and the compiler and caches behind it."""

import ctypes
import re
import shutil
import struct
from pathlib import Path

import pytest
import torch
import torch_mydev

cuda_engine = pytest.mark.cuda_engine

SCALE = """
template <class T>
__global__ void scale(T* out, const T* in, T factor, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i] * factor;
}
"""

USE_SCALE = f"""
import torch, torch_mydev
x = torch.ones(4).to("mydev")
torch.mydev.compile_kernel({SCALE!r}, "scale<float>")(1, 4, (x, x, 3, 4))
assert x.cpu().tolist() == [3] * 4
counters = torch_mydev.kernels.compiler_counters()
print(counters["compiles"], counters["disk_hits"])
"""


@pytest.fixture
def scale():
    return torch.mydev.compile_kernel(SCALE, "scale<float>")


@cuda_engine
def test_a_kernel_runs_on_the_device_of_its_tensors(scale):
    for index in {0, torch.mydev.device_count() - 1}:
        x = torch.arange(100.0).to(f"mydev:{index}")
        out = torch.empty_like(x)
        scale(grid=(4, 1, 1), block=(32,), args=[out, x, 2, 100])
        assert torch.equal(out.cpu(), torch.arange(100.0) * 2)


@cuda_engine
def test_numbers_follow_the_types_of_the_parameters(device):
    source = """
    #include "csrc/cuda/kernels/types.cuh"
    struct Pair { int first; float second; };
    extern "C" __global__ void keep(double* out, const void* absent, bool flag, signed char small, uint64_t big,
                                    float single, double twice, mydev::device::Half half, Pair pair) {
      const double values[] = {double(absent == nullptr), double(flag), double(small), double(big), single, twice,
                               half.to_float(), double(pair.first), pair.second};
      for (double value : values) *out++ = value;
    }
    """
    out = torch.empty(9, dtype=torch.float64, device=device)
    torch.mydev.compile_kernel(source, "keep")(
        args=(out, None, True, -128, 2**63, 3, 0.1, 1.5, struct.pack("if", 7, 0.5))
    )
    assert out.cpu().tolist() == [1, 1, -128, 2**63, 3, 0.1, 1.5, 7, 0.5]


@cuda_engine
def test_a_pointer_to_rows_takes_a_tensor_and_a_struct_may_be_large(device):
    source = "struct Big { int at[2000]; }; __global__ void k(int (*rows)[2], Big big) { rows[1][0] = big.at[1999]; }"
    rows = torch.zeros(2, 2, dtype=torch.int32, device=device)
    torch.mydev.compile_kernel(source, "k")(args=(rows, struct.pack("2000i", *range(2000))))
    assert rows.tolist() == [[0, 0], [1999, 0]]


@cuda_engine
def test_more_than_48_kib_of_shared_memory_needs_no_opt_in(device):
    source = """
    __global__ void reverse(int* data, int last) {
      extern __shared__ int scratch[];
      scratch[last - threadIdx.x] = data[threadIdx.x];
      __syncthreads();
      data[threadIdx.x] = scratch[last - 31 + threadIdx.x];
    }
    """
    data = torch.arange(32, dtype=torch.int32).to(device)
    torch.mydev.compile_kernel(source, "reverse")(1, 32, (data, 14999), shared_mem=60000)
    assert data.cpu().tolist() == list(reversed(range(32)))


@cuda_engine
def test_a_kernel_can_be_queued_on_another_stream(scale, device):
    x, stream = torch.ones(4).to(device), torch.mydev.Stream(device)
    stream.wait_stream(torch.mydev.current_stream(device))
    scale(1, 4, (x, x, 5, 4), stream=stream)
    stream.synchronize()
    assert x.cpu().tolist() == [5] * 4


@cuda_engine
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: (x, x, 1), TypeError, "takes 4 arguments, but got 3"),
        (lambda x: (x, 1, 1, 1), TypeError, r"args\[1\], for a parameter of type 'float const\*', must be a tensor"),
        (lambda x: (x, x, x, 1), TypeError, r"args\[2\].*must be a real number"),
        (lambda x: (x, x, ctypes.c_float(1), 1), TypeError, "must be a real number"),
        (lambda x: (x, x, 1, 1.5), TypeError, "must be an integer, but got float"),
        (lambda x: (x, x, 1, 2**31), ValueError, "must be from -2147483648 to 2147483647"),
        (lambda x: (x, x.double(), 1, 1), TypeError, r"is a tensor of float64. Convert it with .to\(torch.float32\)"),
        (lambda x: (x, x.cpu(), 1, 1), RuntimeError, r'is on cpu. Move it with .to\("mydev:0"\)'),
        (lambda x: x, TypeError, "args must be a list or a tuple"),
    ],
)
def test_bad_arguments_are_named(scale, device, arguments, error, message):
    with pytest.raises(error, match=message):
        scale(1, 1, arguments(torch.ones(4).to(device)))


@pytest.mark.simulator
@pytest.mark.devices(2)
def test_tensors_and_the_stream_must_share_a_device(scale, device):
    x = torch.ones(4).to(device)
    with pytest.raises(RuntimeError, match="is on mydev:1"):
        scale(1, 1, (x, x.to("mydev:1"), 1, 1))
    with pytest.raises(RuntimeError, match="the stream is on mydev:1"):
        scale(1, 1, (x, x, 1, 1), stream=torch.mydev.Stream("mydev:1"))


@cuda_engine
@pytest.mark.parametrize(
    ("grid", "block", "message"), [(-1, 1, "the grid is"), (1, 2048, "the block is"), ((1, 1, 1, 1), 1, "1 to 3")]
)
def test_bad_shapes_are_named(scale, grid, block, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        scale(grid, block, (None, None, 1, 0))


@cuda_engine
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n__global__ void k() { misspelt(); }", r'kernel.cu\(2\).*"misspelt" is undefined'),
        ("__global__ void other() {}", '"k" is undefined'),
        ("__device__ void k() {}", "__global__"),
    ],
)
def test_a_compile_error_comes_at_once_with_the_log(source, message):
    with pytest.raises(RuntimeError, match=message):
        torch.mydev.compile_kernel(source, "k")


@pytest.mark.host_engine
def test_the_host_engine_points_to_the_simulator():
    with pytest.raises(RuntimeError, match="MYDEV_ENGINE=sim"):
        torch.mydev.compile_kernel(SCALE, "scale<float>")


@cuda_engine
def test_a_second_process_compiles_nothing_unless_the_cache_is_damaged(run_python, tmp_path):
    def compiles_and_hits():
        result = run_python(USE_SCALE, MYDEV_CACHE_DIR=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    assert compiles_and_hits() == ["1", "0"]
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    assert compiles_and_hits() == ["1", "0"]
    assert compiles_and_hits() == ["0", "1"]


@cuda_engine
def test_kernels_run_without_a_usable_cache_folder(run_python, tmp_path):
    (tmp_path / "file").touch()
    result = run_python(USE_SCALE, MYDEV_CACHE_DIR=tmp_path / "file" / "cache")
    assert result.stdout.split() == ["1", "0"], result.stderr


@cuda_engine
def test_a_missing_nvrtc_names_the_cure_and_start_up_can_be_retried(run_python, tmp_path):
    result = run_python(
        """
        import os, torch, torch_mydev
        try:
            torch.ones(1, device="mydev")
        except RuntimeError as error:
            print(error)
        del os.environ["MYDEV_NVRTC_PATH"]
        print(torch.ones(1, device="mydev").item())
        """,
        MYDEV_ENGINE=torch.mydev.engine(),
        MYDEV_NVRTC_PATH=tmp_path,
    )
    assert re.search(r"No usable NVRTC.*MYDEV_NVRTC_PATH.*pip install nvidia-cuda-nvrtc.*\n1.0", result.stdout), result


@pytest.mark.simulator
def test_a_crash_is_explained_with_the_line_that_caused_it(run_python):
    result = run_python(
        f"""
        import torch, torch_mydev
        x = torch.ones(4).to("mydev")
        torch.mydev.compile_kernel({SCALE!r}, "scale<float>")(1, 64, (x, x, 3, 64))
        torch.mydev.synchronize()
        """,
        MYDEV_SIM_STRICT=1,
    )
    assert re.search(r"CUDA_ERROR_ILLEGAL_ADDRESS.*kernel.cu:5.*A kernel has crashed", result.stderr, re.DOTALL), (
        result.stderr
    )


def value_of(expression, *headers, **options):
    lines = [header if str(header).startswith(("#", "/* ", "%:")) else f"#include <{header}>" for header in headers]
    source = "\n".join([*lines, f"__global__ void k(double* x) {{ *x = {expression}; }}"])
    x = torch.empty((), dtype=torch.float64, device="mydev")
    torch.mydev.compile_kernel(source, "k", **options)(args=(x,))
    return x.item()


@cuda_engine
def test_the_toolkits_half_types_take_tensors_and_numbers(device):
    source = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    #include <cuda_fp8.h>
    __global__ void k(half* out, const __nv_bfloat16* in, const __nv_fp8_e4m3* small, half factor) {
      out[threadIdx.x] = half(float(in[threadIdx.x]) + float(small[threadIdx.x])) * factor;
    }
    """
    kernel, x = torch.mydev.compile_kernel(source, "k"), torch.arange(4.0)
    out, small = torch.empty(4, dtype=torch.half, device=device), x.to(torch.float8_e4m3fn).to(device)
    kernel(1, 4, (out, x.bfloat16().to(device), small, 1.5))
    assert out.tolist() == [0, 3, 6, 9]
    with pytest.raises(TypeError, match=r"Convert it with .to\(torch.bfloat16\)"):
        kernel(1, 4, (out, out, small, 1.5))


@cuda_engine
def test_cub_and_cooperative_groups_work_beside_our_headers_and_the_standard_ones(device):
    source = """
    #include <stdint.h>
    #include <cmath>
    #include <cooperative_groups.h>
    #include <cub/block/block_scan.cuh>
    #include "csrc/cuda/kernels/types.cuh"
    __global__ void k(int64_t* x) {
      using Scan = cub::BlockScan<int64_t, 64>;
      __shared__ Scan::TempStorage storage;
      int64_t& mine = x[cooperative_groups::this_thread_block().thread_rank()];
      Scan(storage).InclusiveSum(mine, mine);
    }
    """
    x = torch.arange(64).to(device)
    torch.mydev.compile_kernel(source, "k")(1, 64, (x,))
    assert torch.equal(x.cpu(), torch.arange(64).cumsum(0))


@cuda_engine
@pytest.mark.parametrize(
    ("headers", "expression", "value"),
    [
        ("stdint.h limits.h stddef.h", "uint64_t{UINT32_MAX} + INT_MAX + sizeof(ptrdiff_t)", 2**32 + 2**31 + 6),
        ("float.h", "double(FLT_MAX) * FLT_EPSILON", torch.finfo().max * torch.finfo().eps),
        (
            "math.h stdio.h stdlib.h string.h assert.h",
            "fmax(-HUGE_VAL, M_PI) + isnan(NAN) + isinf(INFINITY)",
            torch.pi + 2,
        ),
        ("limits type_traits cstdint", "std::numeric_limits<std::int8_t>::max() + std::is_signed_v<float>", 128),
        ("cuda.h cuda_runtime.h", "sizeof(CUtensorMap)", 128),
    ],
)
def test_the_usual_headers_are_there(headers, expression, value):
    assert value_of(expression, *headers.split()) == value


@cuda_engine
def test_an_edited_header_or_another_option_is_compiled_anew(tmp_path):
    folder = tmp_path / "my headers "
    folder.mkdir()
    (folder / "outer.cuh").write_text('#include <float.h>\n#include "inner.cuh"')
    ways = [
        (["outer.cuh"], {"cuda_include_dirs": [folder]}),
        ([folder / "outer.cuh"], {}),
        ([], {"nvcc_options": [f"--pre-include={folder}/outer.cuh"]}),
    ]
    for base in 1, 2:
        (folder / "inner.cuh").write_text(f"constexpr int kBase = {base} * FLT_RADIX;")
        assert [value_of("kBase", *headers, **options) for headers, options in ways] == [2 * base] * 3
    assert [value_of("EXTRA", nvcc_options=[f"-DEXTRA={extra}"]) for extra in (1, 2)] == [1, 2]


@cuda_engine
@pytest.mark.parametrize("directive", ["/* a */ #include", "/* a\n b */ # /**/ include", "#inc\\\nlude", "%:include"])
def test_an_edit_counts_however_the_include_is_spelled(directive, tmp_path):
    for value in 1, 2:
        (tmp_path / "value.h").write_text(f"constexpr int kValue = {value};")
        assert value_of("kValue", f'{directive} "{tmp_path}/value.h"') == value


@cuda_engine
def test_a_header_of_ones_own_may_have_a_standard_name(tmp_path, monkeypatch):
    header = tmp_path / "math.h"
    header.write_text("#define M_PI 3")
    assert value_of("M_PI", "math.h", cuda_include_dirs=[tmp_path]) == 3
    assert value_of("M_PI", "math.h", nvcc_options=["-I", tmp_path]) == 3
    assert value_of("M_PI", "math.h") == torch.pi
    monkeypatch.chdir(tmp_path)
    for value in 3, 4:
        header.write_text(f"#define M_PI {value}")
        assert value_of("M_PI", '#include "math.h"') == value


@cuda_engine
def test_options_take_the_place_of_ours():
    assert value_of("__cplusplus") == 202002
    assert value_of("__cplusplus", nvcc_options=["--std=c++17"]) == 201703
    assert value_of("__CUDA_ARCH__", compute_capability="75") == 750


@cuda_engine
def test_a_kernel_with_the_toolkits_headers_is_cached_until_the_toolkit_changes(run_python, tmp_path):
    include, lib = tmp_path / "include", tmp_path / "lib"
    for header in "nv/target", "crt/mma.h":
        (include / header).parent.mkdir(parents=True)
        (include / header).touch()
    (nvrtc, version), *_ = (found for role, *found in torch_mydev._C.opened_libraries() if role == "NVRTC")
    (include / "cuda.h").write_text(f"#define CUDA_VERSION {int(float(version)) * 1000}")
    lib.mkdir()
    # Not a link: a CUDA build of PyTorch has loaded that file, and the loader would report the path that it used.
    for library in Path(nvrtc), *Path(nvrtc).parent.glob("libnvrtc-builtins.so*"):
        shutil.copy(library, lib)
    code = f"""
        import pathlib, torch, torch_mydev
        x = torch.empty(1, device="mydev")
        source = "#include <value.h>\\n__global__ void k(float* x) {{ *x = VALUE; }}"
        for value in 1, None, 22:
            if value:
                pathlib.Path({str(include)!r}, "value.h").write_text(f"#define VALUE {{value}}")
            torch.mydev.compile_kernel(source, "k")(args=(x,))
            print(int(x.item()), torch_mydev.kernels.compiler_counters()["compiles"])
    """
    result = run_python(code, MYDEV_NVRTC_PATH=lib, MYDEV_CACHE_DIR=tmp_path / "cache")
    assert result.stdout.splitlines() == ["1 1", "1 1", "22 2"], result.stderr


@cuda_engine
@pytest.mark.parametrize(
    ("header", "cure"),
    [("cub/absent.cuh", "cuda_include_dirs.*pip install .*nvidia-cuda-cccl"), ("vector", "cuda/std/")],
)
def test_a_missing_header_names_the_cure(header, cure):
    with pytest.raises(RuntimeError, match=cure):
        value_of("0", header)


@cuda_engine
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nvcc_options": "-DA=1"}, TypeError, "nvcc_options must be a list of strings"),
        ({"cuda_include_dirs": [1]}, TypeError, "cuda_include_dirs must be a list of strings"),
        ({"nvcc_options": ["-DA\0B"]}, ValueError, "NUL"),
        ({"nvcc_options": ["--no-such-option"]}, RuntimeError, "--no-such-option"),
        ({"nvcc_options": ["-dlto"]}, RuntimeError, "no PTX.*-dlto"),
        ({"compute_capability": "8.0"}, RuntimeError, "arch"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        value_of("0", **options)


@pytest.mark.simulator
def test_the_simulator_has_a_name_for_every_error_that_it_gives():
    sources = (Path(__file__).parents[3] / "csrc/sim").rglob("*.cc")
    given = {name for source in sources for name in re.findall(r"CUDA_ERROR_\w+", source.read_text())}
    driver, name, named = ctypes.CDLL(torch_mydev.sim.library_path()), ctypes.c_char_p(), set()
    for code in range(1, 1000):
        if driver.cuGetErrorName(code, ctypes.byref(name)) == 0:
            named.add(name.value.decode())
    assert named == given
