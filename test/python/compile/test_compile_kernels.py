"""The CUDA kernels that torch.compile generates."""

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_compiled_matches_cpu, counted, fresh_dynamo  # noqa: F401
from counting import MULTIPROCESSORS, count, sector_use
from cpu_reference import noise, to_device

pytestmark = pytest.mark.cuda_engine


def kernels_in(code):
    return code.count("__global__")


def test_a_pointwise_chain_is_one_kernel_with_vector_accesses():
    code = assert_compiled_matches_cpu(lambda x, b: (x + b).sigmoid() * x, noise(33, 64), noise(64))
    assert (kernels_in(code), code.count("load_vector"), code.count("store_vector")) == (1, 2, 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_odd_sizes_strides_and_offsets_are_read_correctly(dynamic):
    def combine(a, b, c, d):
        return a * 2, b + c, d.t() + d[:, :1]

    views = noise(2052)[1:], noise(6, 20)[:, 2:14], noise(6, 13)[:, :12], noise(12, 12)
    assert_compiled_matches_cpu(combine, *views, dynamic=dynamic)


def test_one_compiled_function_takes_aligned_and_unaligned_tensors(device):
    compiled, values = torch.compile(lambda x: (x * 3, x.sum())), noise(68)
    for view in (values[:64], values[1:65], values[4:]):
        torch.testing.assert_close(compiled(to_device(view, device)), (view * 3, view.sum()), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int64], ids=str)
def test_every_kind_of_dtype_computes_and_reduces(dtype):
    def compute(x, y):
        return torch.where(x > y, x * y, x - 1).abs(), x.sum(1), x.amax(0), (x < y).any(1), x.to(torch.int16)

    x, y = noise(12, 20, dtype=dtype), noise(12, 20, dtype=dtype, seed=1)
    tolerance = 2e-2 if dtype.itemsize == 2 else 1e-9
    assert_compiled_matches_cpu(compute, x, y, rtol=tolerance, atol=tolerance)


def test_integer_arithmetic_is_exact_beyond_the_range_of_floats():
    def compute(x, y):
        big = x * (2**55 + 1)
        return big // y, big % y, torch.fmod(big, y), big >> 3, torch.arange(40, device=x.device) * 2**40 + x

    divisors = noise(40, dtype=torch.int64, seed=1) * 2 + 1
    assert_compiled_matches_cpu(compute, noise(40, dtype=torch.int64), divisors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((37, 12), 1), ((5, 1001), 1), ((300, 8200), 1), ((40, 70), 0), ((3000, 9), 0), ((1, 40000), 1), ((4, 30, 6), 1)],
    ids=["short", "odd", "looped", "columns", "split-columns", "split", "middle"],
)
def test_reductions_match_the_cpu(shape, dim):
    def reduce(x):
        return x.sum(dim), x.argmax(dim), *torch.var_mean(x + 100, dim), x - x.amin(dim, keepdim=True)

    assert_compiled_matches_cpu(reduce, noise(*shape), atol=1e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_many_columns_are_reduced_in_vectors_and_unaligned_ones_singly(device, dynamic):
    def reduce(x, scale):
        return (x * scale).sum(0) * scale, x.argmax(0), *torch.var_mean(x + 100, 0)

    compiled, flat, scale = torch.compile(reduce, dynamic=dynamic), noise(70 * 1028 + 1), noise(1028)
    assert "kTurns" in assert_compiled_matches_cpu(reduce, flat[:-1].view(70, -1), scale, dynamic=dynamic, atol=1e-3)
    for columns in (1028, 1027) if dynamic else (1028,):
        operands = flat[1:][: 70 * columns].view(70, -1), scale[:columns].clone()
        results = compiled(*(to_device(operand, device) for operand in operands))
        torch.testing.assert_close(results, reduce(*operands), check_device=False, rtol=1e-4, atol=1e-3)


def test_long_columns_are_passed_over_again_with_their_totals():
    def normalise(x, scale):
        return (x * scale).log_softmax(1)

    assert "kTurns" in assert_compiled_matches_cpu(normalise, noise(2, 1030, 512), noise(512))


@pytest.mark.simulator
@pytest.mark.strict
def test_the_statistics_of_channels_last_images_load_whole_sectors_in_enough_blocks():
    images = noise(8, 64, 64, 64, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
    counts = count(torch.compile(lambda x: torch.var_mean(x, (0, 2, 3))), images)
    assert counts["blocks"] >= MULTIPROCESSORS and sector_use(counts, "read") >= 0.9
    assert counts["global_bytes_read"] <= 1.15 * images.nbytes


def test_extremes_prefer_nan_and_then_the_first_of_equals():
    x = torch.zeros(3, 600)
    x[1, [77, 500]] = torch.nan
    x[2] = -torch.inf
    assert_compiled_matches_cpu(lambda x: (*x.max(1), *x.min(1), *x.t().max(1)), x)


def test_a_flat_argmax_counts_in_logical_order():
    assert_compiled_matches_cpu(lambda x: (x.t() + 1).argmax(), noise(9, 14))


@pytest.mark.parametrize("dynamic", [False, True])
def test_normalisations_and_their_gradients_match_the_cpu(dynamic):
    def normalise(x, weight):
        return F.layer_norm(x, x.shape[-1:], weight).softmax(-1), x.log_softmax(0)

    assert_compiled_matches_cpu(normalise, noise(20, 72).requires_grad_(), noise(72).requires_grad_(), dynamic=dynamic)


def test_lookups_scatter_their_gradients_with_atomics():
    def look_up(table, ids):
        return F.embedding(ids.abs(), table), table[ids], table.gather(0, ids.abs()[:, None])

    code = assert_compiled_matches_cpu(look_up, noise(10, 8).requires_grad_(), noise(50, dtype=torch.int64))
    assert "atomic_add(" in code


def test_padding_pooling_and_joining_read_only_inside_their_inputs():
    def windows(x):
        return torch.cat([F.pad(x, (1, 2)), x.flip(-1)], -1), F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 1, 1)

    assert_compiled_matches_cpu(windows, noise(1, 2, 7, 8).requires_grad_())


def test_a_bad_index_raises_writes_nothing_and_leaves_the_device_usable(device):
    put = torch.compile(lambda x, index: x.index_put_((index,), x.new_ones(())))
    x = torch.zeros(8, device=device)
    with pytest.raises(IndexError, match="index -9 is out of bounds for a dimension with size 8"):
        put(x, torch.tensor([-9, 2], device=device)).cpu()
    assert put(x, torch.tensor([-1, 2], device=device)).tolist() == [0, 0, 1, 0, 0, 0, 0, 1]


def test_an_integer_division_by_zero_raises(device):
    numbers = torch.tensor([1, 0], device=device)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.compile(lambda x: torch.fmod(x + 5, x))(numbers).cpu()


def test_what_the_generator_cannot_lower_runs_as_an_eager_op():
    def mixed(x):
        return torch.special.hermite_polynomial_h(x, x.new_full((), 3)), (x + 1).cumsum(1), x.sort().values, x.digamma()

    code = assert_compiled_matches_cpu(mixed, noise(4, 9))
    assert all(f"= torch.ops.aten.{op}" in code for op in ("special_hermite_polynomial_h", "cumsum", "sort"))
    assert "= digamma(" in code


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_bias_and_activation_are_fused_into_the_product(dtype):
    def layers(x, weight, bias):
        return F.relu(F.linear(F.gelu(F.linear(x, weight, bias)), weight, bias))

    arguments = noise(2, 5, 16, dtype=dtype), noise(16, 16, dtype=dtype) / 4, noise(16, dtype=dtype)
    code = assert_compiled_matches_cpu(layers, *arguments, atol=1e-4 if dtype == torch.float32 else 5e-2)
    assert (code.count("= torch.ops.aten._addmm_activation"), kernels_in(code)) == (2, 0)


@pytest.mark.simulator
@pytest.mark.parametrize("length", [96, 1000, 4096])
def test_a_chain_a_row_reduction_and_a_rescale_are_one_launch_with_the_least_traffic(device, length):
    @torch.compile
    def normalise(x, y):
        z = (x * y).tanh() + x
        return z * (z.square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    x, y = noise(50, length).to(device), noise(50, length, seed=1).to(device)
    normalise(x, y)
    with counted() as counts:
        normalise(x, y)
    assert counts["launches"] == 1
    assert counts["global_bytes_read"] + counts["global_bytes_written"] == 3 * x.nbytes


def test_a_compile_error_shows_the_source_and_nvrtcs_log(device, monkeypatch):
    from torch_mydev.compile.cuda.kernel import CudaKernel

    monkeypatch.setattr(CudaKernel, "write_body", lambda kernel, code: code.writeline("planted_fault();"))
    with torch._inductor.config.patch(force_disable_caches=True), pytest.raises(RuntimeError) as raised:
        torch.compile(lambda x: x * 3 + 1)(torch.ones(8, device=device))
    assert "__launch_bounds__" in str(raised.value) and 'identifier "planted_fault" is undefined' in str(raised.value)


def test_a_graphs_kernels_compile_side_by_side_before_any_launch(run_python, tmp_path):
    code = """
        import torch_mydev
        from torch._inductor.async_compile import AsyncCompile
        from torch_mydev.compile.runtime import GeneratedKernel
        source = "namespace mydev::device { template <bool> __global__ void %s() {} }"
        kernels = [GeneratedKernel(name, "", [], source % name) for name in ("first", "second")]
        AsyncCompile.pool().shutdown()
        print(torch_mydev.kernels.compiler_counters()["compiles"])
        for kernel in kernels:
            kernel(0, 1)
        print(torch_mydev.kernels.compiler_counters()["compiles"])
    """
    result = run_python(code, MYDEV_CACHE_DIR=tmp_path, TORCHINDUCTOR_COMPILE_THREADS=2)
    assert result.stdout.split() == ["2", "2"], result
