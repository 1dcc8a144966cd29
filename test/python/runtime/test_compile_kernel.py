"""torch.mydev.compile_kernel, and the compiler and caches behind it."""

import ctypes
import re
import struct
from pathlib import Path

import pytest
import torch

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


@pytest.mark.simulator
@pytest.mark.devices(3)
def test_the_manuals_planted_faults_give_the_reports_that_it_shows(run_python):
    page = (Path(__file__).parents[3] / "docs/own-kernels.md").read_text()
    source = re.search(r'SOURCE = """\\\n(.*?)"""', page, re.DOTALL)[1]
    faulty = [source.replace(*edit) for edit in re.findall(r"```diff\n-(.*)\n\+(.*)\n", page)]
    result = run_python(
        f"""
        import torch, torch_mydev
        for index, source in enumerate({faulty!r}):
            x = torch.ones(3, 100).to(f"mydev:{{index}}")
            torch.mydev.compile_kernel(source, "sum_squares")(3, 64, (x.new_empty(3), x, 100))
            try:
                torch.mydev.synchronize(index)
            except RuntimeError as error:
                print(error)
        """,
        MYDEV_SIM_STRICT=1,
    )
    reports = re.findall(r"```text\n(.*?)\n```", page, re.DOTALL)
    assert len(reports) == len(faulty) == 2
    for report in reports:
        assert re.search(".*".join(map(re.escape, report.replace("\n", " ").split("..."))), result.stdout), result
