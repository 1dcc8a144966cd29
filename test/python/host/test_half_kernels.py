"""The host engine's kernels in bfloat16 and float16: float32's error, and then one rounding."""

import random

import pytest
import torch
import torch.nn.functional as F
from differential import EPSILON, column_major, in_float64, run_our_kernel, spoiled

pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(
        torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
        reason="we have no kernels for this processor",
    ),
    pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str),
]

aten = torch.ops.aten
LAYOUTS = pytest.mark.parametrize("layout", [torch.Tensor.contiguous, column_major], ids=["by_rows", "by_columns"])


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """So that our kernels run on processors with AMX too."""
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.fixture
def values(dtype):
    """Spread widely, but so that no sum overflows float16."""
    return lambda *sizes: (torch.randn(sizes) * 10 ** torch.empty(sizes).uniform_(-4, 1)).to(dtype)


def assert_rounded_once(ours, exact, magnitude, roundings=16):
    """`ours` is the rounding of something within so many float32 roundings of `exact`."""
    assert ours.shape == exact.shape
    finite = exact.isfinite()
    torch.testing.assert_close(ours[~finite].double(), exact[~finite], rtol=0, atol=0, equal_nan=True)
    slack = roundings * EPSILON * magnitude
    within = ((exact - slack).to(ours.dtype) <= ours) & (ours <= (exact + slack).to(ours.dtype))
    assert within[finite].all()


def check_product(function, *arguments, exactly=None):
    (ours,) = run_our_kernel(function, *arguments)
    (exact,) = in_float64(exactly or function, *arguments)
    (magnitude,) = in_float64(exactly or function, *arguments, change=lambda x: x.nan_to_num(0, 0, 0).abs())
    assert_rounded_once(ours, exact, magnitude)
    return ours


def run_on_device(function, *arguments):
    """For calls with temporaries, whose results move from block to block."""
    arguments = [x.to("mydev") for x in arguments]
    before = torch.ops.mydev._host_kernel_calls()
    result = function(*arguments)
    assert torch.ops.mydev._host_kernel_calls() > before, "ATen ran, not our kernel"
    return result.cpu()


@LAYOUTS
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 8, 13, 19, 31, 150])
def test_products(rows, layout, values, dtype):
    for depth, columns in (5, 37), (47, 1), (259, 131), (801, 283):
        a, b = values(rows, depth), layout(values(depth, columns))
        assert check_product(torch.mm, a, b).dtype == dtype
        check_product(torch.mm, column_major(spoiled(a)), layout(spoiled(b)))
        out = torch.full((rows, columns), torch.nan, dtype=dtype)
        check_product(lambda c, a, b, out: torch.addmm(c, a, b, out=out), values(columns), a, b, out)
    check_product(torch.bmm, values(3, rows, 401), layout(values(3, 401, 75)))
    check_product(lambda a, b: a[:, 3:300] @ b[2:299, 1:], values(rows, 301), layout(values(301, 50)))


@LAYOUTS
@pytest.mark.parametrize(("rows", "depth", "columns"), [(32, 390, 1700), (1700, 20, 150), (2, 7000, 40)])
def test_products_of_several_bands_or_pieces(rows, depth, columns, layout, values):
    check_product(torch.addmm, values(columns), values(rows, depth), layout(values(depth, columns)))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(("plain", "adding", "batch"), [(torch.mm, torch.addmm, []), (torch.bmm, torch.baddbmm, [3])])
def test_scaled_sums_and_float32_results(plain, adding, batch, rows, values, dtype):
    c, a, b = values(*batch, rows, 21), values(*batch, rows, 70), values(*batch, 70, 21)
    assert check_product(lambda a, b: plain(a, b, out_dtype=torch.float32), a, b, exactly=plain).dtype == torch.float32
    factors = {"beta": 0.3, "alpha": 1.7}
    exact = adding(c.double(), a.double(), b.double(), **factors)
    magnitude = adding(c.double().abs(), a.double().abs(), b.double().abs(), **factors)
    for result, function in [
        (dtype, lambda c, a, b: adding(c, a, b, **factors)),
        (dtype, lambda c, a, b: getattr(c, adding.__name__ + "_")(a, b, **factors)),
        (torch.float32, lambda c, a, b: adding(c, a, b, torch.float32, **factors)),
        (torch.float32, lambda c, a, b: adding(c.float(), a, b, torch.float32, **factors, out=c.float()[:0])),
    ]:
        ours = run_on_device(function, c, a, b)
        assert ours.dtype == result
        assert_rounded_once(ours, exact, magnitude)
    assert run_on_device(lambda c, a, b: adding(c, a, b, beta=0), c * torch.nan, a, b).isfinite().all()


def test_a_float32_result_of_an_empty_product_and_of_bad_arguments(dtype):
    a = torch.ones(3, 4, dtype=dtype, device="mydev")
    assert torch.equal(torch.mm(a[:, :0], a[:0], out_dtype=torch.float32).cpu(), torch.zeros(3, 4))
    for b, result, message in [
        (a, torch.float32, "shapes cannot be multiplied"),
        (a.T.float(), torch.float32, "same dtype"),
        (a.T, torch.float64, "out_dtype must be"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch.mm(a, b, out_dtype=result)


def test_autocast_leaves_an_out_dtype_alone(dtype):
    a = torch.full((3, 3), 1 + 2**-12, device="mydev")
    with torch.autocast("mydev", dtype):
        results = torch.mm(a, a, out_dtype=torch.float32), torch.addmm(a, a, a, torch.float32)
    torch.testing.assert_close(results, (a @ a, a + a @ a))


def test_a_graph_replays_products(values):
    a, b = values(3, 40).to("mydev"), values(40, 9).to("mydev")

    def products():
        return a @ b, torch.mm(a, b, out_dtype=torch.float32)

    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        results = products()
    a.copy_(values(3, 40))
    graph.replay()
    torch.testing.assert_close(results, products())


def test_gradients_of_a_linear_layer(values):
    x, weight, grad = values(37, 70), values(45, 70), values(37, 45)
    for which, (left, right) in enumerate([(grad, weight), (grad.T, x)]):

        def gradient(x, weight, grad, which=which):
            leaves = x.requires_grad_(), weight.requires_grad_()
            return torch.autograd.grad(F.linear(*leaves), leaves[which], grad)[0]

        ours = run_on_device(gradient, x, weight, grad)
        assert_rounded_once(ours, left.double() @ right.double(), left.double().abs() @ right.double().abs())


@pytest.mark.parametrize("masking", ["none", "causal", "half", "float32"])
@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 600, 64), (3, 9, 21), (110, 530, 40)])
def test_attention_and_its_gradients_are_those_of_float32_rounded(queries, keys, size, masking, dtype):
    query, grad = torch.randn(2, 2, queries, 4, size).to(dtype).transpose(2, 3)
    key, value = torch.randn(2, 2, 2, keys + 5, size).to(dtype)
    mask = None
    if masking in ("half", "float32"):
        mask = torch.randn(2, 1, queries, keys).to(dtype if masking == "half" else torch.float32)
        mask[mask < -0.5] = mask[1, 0, 0] = -torch.inf

    def forward(query, key, value, mask):
        cache = key[:, :, :keys], value[:, :, :keys]
        return aten._scaled_dot_product_flash_attention_for_cpu(query, *cache, 0, masking == "causal", attn_mask=mask)

    def backward(grad, query, key, value, mask, *saved):
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            grad, query, key[:, :, :keys], value[:, :, :keys], *saved, 0, masking == "causal", attn_mask=mask
        )

    def check(function, *arguments):
        ours = run_our_kernel(function, *arguments)
        wide = run_our_kernel(function, *(x if x is None else x.float() for x in arguments))
        assert ours[0].dtype == dtype
        torch.testing.assert_close(ours, [w.to(o.dtype) for o, w in zip(ours, wide, strict=True)], rtol=0, atol=0)
        return ours

    check(backward, grad, query, key, value, mask, *check(forward, query, key, value, mask))


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype)[torch.randperm(2**16)]


def check_like_the_cpu(function, *arguments):
    (ours,) = run_our_kernel(function, *arguments)
    theirs = function(*arguments)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert torch.equal(ours.signbit() | ours.isnan(), theirs.signbit() | theirs.isnan())


def test_elementwise_ops_and_conversions_give_the_bits_of_the_cpu(dtype):
    x, y = every_value(dtype)[3:], every_value(dtype)[3:]
    for op in "add", "sub", "mul", "div":
        for other in [y, 0.3, -3] if op in ("mul", "div") else [y]:
            check_like_the_cpu(getattr(torch, op), x, other)
            check_like_the_cpu(getattr(torch.Tensor, op + "_"), x.clone(), other)
    for function in torch.relu, torch.square, torch.neg, torch.Tensor.float:
        check_like_the_cpu(function, x)
    check_like_the_cpu(aten.threshold_backward, x, y, 0)
    finite = every_value(dtype).float().nan_to_num(0).abs().sort().values
    ties = finite[1:] / 2 + finite[:-1] / 2
    floats = spoiled(torch.stack([ties, -ties.nextafter(finite[1:]), ties.nextafter(finite[:-1]), ties * 1e5]))
    check_like_the_cpu(lambda x: x.to(dtype), floats.T)


def test_silu_of_every_value(dtype):
    x = every_value(dtype)[3:]
    exact = F.silu(x.double())
    assert_rounded_once(*run_our_kernel(F.silu, x), exact, exact.abs())


@pytest.mark.parametrize(("tokens", "half"), [(1, 35), (5, 35), (31, 515)])
def test_the_strided_and_broadcast_ops_of_a_rotary_embedding_and_a_norm(tokens, half, values):
    heads, angles = values(2, tokens, 3, 2 * half).transpose(1, 2), values(1, 1, tokens, 2 * half)
    check_like_the_cpu(torch.mul, heads, angles)
    check_like_the_cpu(torch.add, heads, values(*heads.shape))
    check_like_the_cpu(lambda x: -x[..., half:], heads)
    for dim in range(4):
        check_like_the_cpu(lambda x, dim=dim: torch.cat([x[..., half:], x[..., :half]], dim), heads)
    check_like_the_cpu(torch.mul, values(half), values(2, tokens, half))
    check_like_the_cpu(torch.div, values(2, tokens, half), values(2, tokens, 1))
    check_like_the_cpu(torch.sub, values(2, tokens, half).float(), values(tokens, 1).float())


def test_results_of_operands_in_any_layout_have_the_strides_of_the_cpu(values):
    rng = random.Random(0)

    def operand(sizes):
        order = rng.sample(range(len(sizes)), len(sizes))
        order.sort(key=lambda dim: sizes[dim] > 3 and rng.random() < 0.9)
        gap = rng.choice([0, 0, 1])
        strides = torch.empty_permuted([size + gap for size in sizes], order).stride()
        return sizes, [0 if rng.random() < 0.05 else stride for stride in strides], rng.randrange(9)

    memory = values(4000)
    ours = memory.to("mydev")
    before = torch.ops.mydev._host_kernel_calls()
    for _ in range(1000):
        sizes = [rng.choice([1, 1, 2, 3]) for _ in range(rng.randrange(4))]
        sizes.insert(rng.choice([len(sizes), rng.randint(0, len(sizes))]), 33)
        left, other = operand(sizes), [rng.choice([1, size]) for size in sizes[rng.randint(0, len(sizes)) :]]
        views = rng.sample([left, rng.choice([left, operand(sizes), operand(other)])], 2)
        for function in torch.sub, lambda x, _: -x, lambda x, _: x * 3:
            results = [function(*(x.as_strided(*view) for view in views)) for x in (ours, memory)]
            assert results[0].stride() == results[1].stride(), views
            assert torch.equal(results[0].cpu(), results[1]), views
    assert torch.ops.mydev._host_kernel_calls() > before + 1000
