"""Products through the stand-in for cuBLASLt. test_blas.py runs this file with MYDEV_BLAS=cublaslt."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from capturing import capture
from cpu_reference import assert_matches_cpu, noise, to_device
from products import assert_product_is_exact, in_layout, matmul_precision, whole
from torch_mydev import sim

EXACT = {"rtol": 0, "atol": 0}


def totals():
    return sim.counters() | sim.blas_counters()


@contextlib.contextmanager
def expect(**growth):
    before = totals()
    yield
    assert {name: totals()[name] - before[name] for name in growth} == growth


def test_the_first_product_of_a_device_may_be_captured():
    x = whole(8, 8).to("mydev:2")
    with torch.mydev.device(2), expect(products=0):
        graph, y = capture(lambda: x @ x)
        graph.replay()
    assert torch.equal(y.cpu(), x.cpu() @ x.cpu())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_every_dense_layout_goes_to_the_library_as_it_lies(device, dtype):
    layouts = ["rows", "columns", "padded", "padded columns"]
    for left, right in itertools.product(layouts, layouts):
        with expect(products=1, launches=1):
            assert_product_is_exact(in_layout(left, 6, 10, dtype, 1), in_layout(right, 10, 4, dtype, 2), device)


@pytest.mark.parametrize("layout", ["columns", "padded", "offset"])
def test_nothing_beside_the_output_changes(layout):
    def multiply(a, b, out):
        torch.mm(a, b, out=out)
        return out.as_strided((out.untyped_storage().nbytes() // 4,), (1,), 0)

    with expect(products=1):
        assert_matches_cpu(multiply, whole(5, 7), whole(7, 3), in_layout(layout, 5, 3, torch.float32, 3), **EXACT)


def test_batches_may_be_broadcast_and_vectors_are_matrices(device):
    with expect(products=3, launches=3):
        assert_matches_cpu(lambda a, b: torch.bmm(a.expand(3, 5, 7), b), whole(1, 5, 7), whole(3, 7, 2), **EXACT)
        assert_product_is_exact(whole(1, 7), whole(7, 5), device)
        assert_product_is_exact(whole(5, 7), whole(7, 1), device)


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("side", [2, 8])
def test_a_pointwise_convolution_and_both_gradients_are_products(format, side):
    def train(image, weight, bias, gradient):
        out = F.conv2d(image.requires_grad_(), weight.requires_grad_(), bias)
        return out, *torch.autograd.grad(out, (image, weight), gradient)

    image, gradient = (whole(3, channels, side, side).contiguous(memory_format=format) for channels in (16, 24))
    with expect(products=3, **({"launches": 3} if format == torch.channels_last else {})):
        actual = train(*(to_device(x, "mydev") for x in (image, whole(24, 16, 1, 1), whole(24), gradient)))
        actual = [result.cpu() for result in actual]
    torch.testing.assert_close(actual, train(image, whole(24, 16, 1, 1), whole(24), gradient), **EXACT)


def test_a_bias_is_fused_and_one_plan_serves_every_bias():
    biases = whole(3, 68, seed=1)
    with expect(products=3, launches=3, heuristics=1):
        for row in range(3):
            assert_matches_cpu(torch.addmm, biases[row], whole(5, 9), whole(9, 68), **EXACT)


@pytest.mark.parametrize("addend", [(4,), (6, 1), (6, 4), ()], ids=str)
@pytest.mark.parametrize("beta", [1, -2])
def test_any_addend_is_added(addend, beta):
    def addmm(c, a, b):
        return torch.addmm(c, a, b, beta=beta, alpha=3)

    with expect(products=1):
        assert_matches_cpu(addmm, whole(*addend, seed=1), whole(6, 5), whole(5, 4), **EXACT)


def test_an_unaligned_bias_an_accumulator_and_an_ignored_nan():
    a, b = whole(4, 5), whole(5, 4)
    with expect(products=4):
        assert_matches_cpu(torch.addmm, whole(5)[1:], a, b, **EXACT)
        assert_matches_cpu(torch.Tensor.addmm_, whole(4, 4), a, b, **EXACT)
        assert_matches_cpu(torch.Tensor.addmm_, whole(1, 4), a[:1], b, **EXACT)
        assert_matches_cpu(lambda c, a, b: c.addmm_(a, b, beta=0), torch.full((4, 4), torch.nan), a, b, **EXACT)


def test_relu_keeps_a_nan():
    x = whole(6, 5)
    x[1, 3] = torch.nan
    with expect(products=1, launches=2):
        assert_matches_cpu(torch._addmm_activation, whole(8), x, whole(5, 8), **EXACT)


def test_gelu_stays_exact():
    def activate(*operands):
        return torch._addmm_activation(*operands, use_gelu=True)

    with expect(products=1):
        assert_matches_cpu(activate, noise(8), noise(6, 5), noise(5, 8), rtol=1e-5, atol=1e-6)


def test_half_operands_can_keep_float32_sums(device):
    a = torch.full((2, 2), 1000.0, dtype=torch.float16, device=device)
    with expect(products=1):
        assert torch.mm(a, a, out_dtype=torch.float32).tolist() == [[2e6] * 2] * 2


@pytest.mark.parametrize(("precision", "expected"), [("highest", 1 + 2**-15), ("high", 1)])
def test_float32_is_rounded_to_tf32_only_when_asked(device, precision, expected):
    with matmul_precision(precision), expect(products=1):
        product = torch.full((2, 2), 1 + 2**-15, device=device) @ torch.eye(2).to(device)
    assert product.unique().tolist() == [expected]


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(torch.float16, "offset"), (torch.bfloat16, "offset"), (torch.float32, "stepped"), (torch.int64, "rows")],
    ids=str,
)
def test_our_kernels_take_what_the_library_declines(device, dtype, layout):
    operands = in_layout(layout, 4, 6, dtype, 1), whole(6, 2, dtype=dtype)
    with expect(products=0, live_objects=0):
        assert_product_is_exact(*operands, device)
    with expect(heuristics=0):
        assert_product_is_exact(*operands, device)


def test_a_graph_replays_a_product_with_its_workspace(device):
    x, weight, bias = (to_device(whole(*shape), device) for shape in [(3, 128), (4, 128), (4,)])
    F.linear(x[:2], weight, bias)
    with expect(products=1, heuristics=1):
        graph, y = capture(lambda: F.linear(x, weight, bias))
    x.mul_(2)
    graph.replay()
    assert torch.equal(y.cpu(), F.linear(x.cpu(), weight.cpu(), bias.cpu()))


def test_threads_streams_and_devices_keep_their_own_bias():
    def work(number):
        with torch.mydev.stream(torch.mydev.Stream(f"mydev:{number % 2}")):
            x, bias = (torch.full(shape, float(number), device=f"mydev:{number % 2}") for shape in [(4, 128), (4,)])
            return torch.cat([F.linear(x, x, bias) for _ in range(20)]).cpu().unique().tolist()

    with expect(products=80), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[128 * number**2 + number] for number in range(4)]


def test_the_plans_are_bounded(device):
    x = torch.ones(8192, device=device)
    for leading in range(2, 4200):
        x.as_strided((2, 2), (leading, 1)) @ x[:4].view(2, 2)
    assert sim.blas_counters()["live_objects"] < 4 * 4096


def test_more_batches_than_the_librarys_grid_holds_take_our_kernels(device):
    with expect(products=0):
        assert_product_is_exact(whole(65536, 2, 2), whole(65536, 2, 2, seed=1), device)
