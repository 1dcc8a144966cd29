"""The host engine's own kernels give the CPU's values, strides and errors, for every shape and layout."""

import random

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.host_engine

aten = torch.ops.aten


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return random.Random(0)


def like(tensor, **to):
    """The tensor with the same strides and offset, gaps included, on another device or with another dtype."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    memory = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    return memory.to(**to, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def results(function, arguments, **to):
    result = function(*(like(argument, **to) for argument in arguments))
    return [tensor for tensor in (result if isinstance(result, tuple) else [result]) if tensor is not None]


def assert_same_bits(function, *arguments):
    for ours, cpu in zip(results(function, arguments, device="mydev"), results(function, arguments), strict=True):
        torch.testing.assert_close(ours.cpu(), cpu, rtol=0, atol=0, equal_nan=True)
        assert ours.stride() == cpu.stride()


def assert_as_accurate(function, *arguments):
    """Within a few float32 roundings of the float64 result, relative to its largest element."""
    sides = [results(function, arguments, **to) for to in ({"device": "mydev"}, {}, {"dtype": torch.float64})]
    for ours, cpu, exact in zip(*sides, strict=True):
        tolerance = 3e-6 * max(1, exact.nan_to_num(0, 0, 0).abs().max().item())
        torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=tolerance, equal_nan=True)
        assert ours.stride() == cpu.stride()


def matrix(rng, *sizes, scale=1.0):
    *batch, rows, columns = sizes

    def normal(*shape):
        return torch.randn(*shape) * scale

    return rng.choice(
        [
            lambda: normal(sizes),
            lambda: normal(*batch, columns, rows).mT,
            lambda: normal(*batch, rows, columns + 3)[..., 1:-2],
            lambda: normal(*batch, columns, rows + 2)[..., 2:].mT,
            lambda: normal(*batch, rows, 2 * columns)[..., ::2],
            lambda: normal(columns).expand(sizes),
        ]
    )()


def test_products_of_any_shape_and_layout(rng):
    for _ in range(150):
        rows = rng.choice([1, 2, 3, 4, 5, 6, 7, 11, 13, 50])
        depth = rng.choice([1, 7, 16, 33, 200, 401, 769, 1700])
        columns = rng.choice([1, 8, 15, 16, 17, 49, 64, 65, 130, 333])
        a, b = matrix(rng, rows, depth), matrix(rng, depth, columns, scale=depth**-0.5)
        assert_as_accurate(torch.mm, a, b)
        assert_as_accurate(torch.addmm, torch.randn(rng.choice([(columns,), (1, columns), (rows, 1)])), a, b)
        assert_as_accurate(torch.bmm, matrix(rng, 3, rows, depth), matrix(rng, 3, depth, columns, scale=depth**-0.5))


def test_rounding_errors_do_not_grow_with_the_depth():
    a, b = torch.randn(64, 8192), torch.randn(8192, 64)
    exact = a.double() @ b.double()
    assert ((a.to("mydev") @ b.to("mydev")).cpu() - exact).norm() / exact.norm() < 4e-7


def test_a_product_with_thousands_of_rows():
    assert_as_accurate(torch.mm, torch.randn(3200, 20), torch.randn(20, 70))


def test_addmm_honours_alpha_and_beta():
    operands = torch.randn(40), torch.randn(9, 50), torch.randn(50, 40)
    assert_as_accurate(lambda *xs: torch.addmm(*xs, alpha=0.5), *operands)
    assert_as_accurate(lambda *xs: torch.addmm(*xs, beta=0), operands[0] * torch.nan, *operands[1:])


@pytest.mark.parametrize("out", [torch.empty(9, 40), torch.empty(40, 9).T, torch.empty(0)], ids=["fit", "T", "empty"])
def test_a_product_fills_any_out_tensor(out):
    a, b = torch.randn(9, 50), torch.randn(50, 40)
    assert_as_accurate(lambda a, b, out: torch.mm(a, b, out=out), a, b, out)
    assert_as_accurate(lambda c, a, b, out: torch.addmm(c, a, b, out=out), torch.randn(40), a, b, out)


def convolve_both_ways(stride, padding, dilation, groups):
    def run(image, weight, bias):
        out = F.conv2d(image, weight, bias, stride, padding, dilation, groups)
        grad = torch.arange(out.numel()).remainder(7).sub(3).view(out.shape).to(out)
        options = stride, padding, dilation, False, [0, 0], groups
        to_image, to_weight, to_bias = aten.convolution_backward(grad, image, weight, bias.shape, *options, [True] * 3)
        # For such images, the CPU's strides of a 1x1 window depend on the batch and on the number of threads.
        if weight.shape[2:] == (1, 1) and not image.is_contiguous():
            to_weight = to_weight.squeeze((2, 3))
        return out, to_image, to_weight, to_bias

    return run


def test_convolutions_and_their_gradients(rng):
    def pair(*choices):
        return [rng.choice(choices), rng.choice(choices)]

    for _ in range(80):
        groups, channels, out_channels = rng.choice([1, 1, 2]), rng.choice([3, 16, 19, 100]), rng.choice([16, 41, 102])
        size, padding = rng.choice([([1, 1], [0, 0]), (pair(1, 2, 3, 3, 5), pair(0, 1, 1, 4))])
        image = torch.randn(rng.choice([1, 3]), groups * channels, *pair(9, 14, 17, 37))
        if rng.random() < 0.1:
            image = image.contiguous(memory_format=torch.channels_last)
        weight = torch.randn(groups * out_channels, channels, *size)
        run = convolve_both_ways(pair(1, 1, 1, 2, 2, 3), padding, pair(1, 1, 1, 2), groups)
        assert_as_accurate(run, image, weight, torch.randn(groups * out_channels))


def test_a_one_dimensional_convolution():
    signal, weight = torch.randn(2, 20, 700), torch.randn(24, 20, 3)
    assert_as_accurate(lambda x, w: F.conv1d(x, w, stride=2, padding=1), signal, weight)


def test_three_by_three_convolutions_with_many_channels_and_their_gradients(rng):
    for _ in range(40):
        channels, out_channels = rng.choice([32, 37, 64, 400]), rng.choice([36, 41, 103])
        image = torch.randn(rng.choice([1, 2, 5]), channels, rng.randint(4, 15), rng.choice([7, 8, 14, 31, 34, 67]))
        run = convolve_both_ways([1, 1], [rng.randint(0, 3), rng.randint(0, 3)], [1, 1], 1)
        assert_as_accurate(run, image, torch.randn(out_channels, channels, 3, 3), torch.randn(out_channels))


@pytest.mark.parametrize("channels", [32, 64, 512])
def test_rounding_errors_of_a_three_by_three_convolution_do_not_grow_with_its_channels(channels):
    image, weight = torch.randn(2, channels, 14, 14).relu(), torch.randn(64, channels, 3, 3)
    exact = F.conv2d(image.double(), weight.double())
    assert (F.conv2d(image.to("mydev"), weight.to("mydev")).cpu() - exact).norm() / exact.norm() < 3e-7


@pytest.mark.parametrize("channels", [4, 32])
def test_an_infinite_pixel_reaches_only_its_own_windows(channels):
    image = torch.randn(1, channels, 13, 13)
    image[0, 1, 3, 8] = torch.inf
    assert_as_accurate(lambda x, w: F.conv2d(x, w, padding=1), image, torch.randn(32, channels, 3, 3))


def test_max_pooling_picks_the_same_elements_among_ties_and_nans(rng):
    values = torch.tensor([-torch.inf, -torch.inf, -1, 0, 0, 1, 2, torch.nan])
    for _ in range(100):
        image = values[torch.randint(rng.choice([2, 7, 8]), (2, 3, rng.randint(4, 9), rng.randint(4, 70)))]
        size = [rng.randint(1, 4), rng.randint(1, 4)]
        stride, padding = [rng.randint(1, 3), rng.randint(1, 2)], [rng.randint(0, side // 2) for side in size]
        assert_same_bits(aten.max_pool2d_with_indices, image, size, stride, padding, [1], rng.random() < 0.5)


@pytest.mark.parametrize("queries", [1, 3, 50])
@pytest.mark.parametrize("used", [0, 1, 64, 65, 600])
def test_attention_over_a_cache_whose_end_is_masked(queries, used):
    query, key, value = torch.randn(2, 4, queries, 16), torch.randn(2, 2, 700, 16), torch.randn(2, 2, 700, 16)
    # Neither the first query nor the last sees the most keys.
    ends = torch.full((2, 1, queries, 1), used // 2).index_fill(2, torch.tensor(queries // 2), used)
    mask = torch.where(torch.arange(700) < ends, 0, -torch.inf)

    def attend(query, key, value, mask):
        return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=mask)

    assert_as_accurate(attend, query, key, value, mask)


def test_attention_with_masks_groups_and_long_rows(rng):
    for _ in range(60):
        queries, keys = rng.choice([1, 3, 5, 31, 110]), rng.choice([1, 9, 64, 130, 600, 1100])
        size, key_heads, causal = rng.choice([8, 20, 64, 80]), rng.choice([1, 2]), rng.random() < 0.4
        query = torch.randn(2, queries, 2, size).transpose(1, 2)
        key, value = torch.randn(2, 2, key_heads, keys, size)
        mask = None
        if not causal and rng.random() < 0.7:
            mask = torch.randn(rng.choice([(2, 1, 1, keys), (1, 2, queries, keys)]))
            mask[mask < -0.5] = -torch.inf
            mask[0, 0, 0, :550] = -torch.inf

        def attend(query, key, value, mask, causal):
            return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, causal, attn_mask=mask)

        assert_as_accurate(attend, query, key, value, mask, causal)


def test_causal_attention_over_many_blocks_has_the_right_gradients():
    def gradients(*inputs):
        out = F.scaled_dot_product_attention(*(x.requires_grad_() for x in inputs), is_causal=True)
        assert "FlashAttention" in out.grad_fn.name()
        return out.detach(), *torch.autograd.grad(out.square().sum(), inputs)

    assert_as_accurate(gradients, *torch.randn(3, 1, 1, 1100, 16))


def test_attention_passes_on_a_nan():
    query, key, value = torch.randn(3, 1, 1, 20, 8)
    query[0, 0, 7, 1] = torch.nan
    out = F.scaled_dot_product_attention(query.to("mydev"), key.to("mydev"), value.to("mydev"))
    assert out.isnan().all(-1).flatten().tolist() == [row == 7 for row in range(20)]


@pytest.mark.parametrize("shape", [(3,), (32,), (5, 9), (5000,)])
def test_layer_norm(shape):
    x, weight, bias = torch.randn(2, 7, *shape) + 2, torch.randn(shape), torch.randn(shape)
    assert_as_accurate(aten.native_layer_norm, x, shape, weight, bias, 1e-2)
    assert_as_accurate(aten.native_layer_norm, x, shape, None, None, 1e-2)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(1, 3, 32), (4, 5, 7, 7), (3, 2, 40, 41)])
def test_batch_norm_and_its_running_statistics(shape, training):
    def normalize(x, weight, bias, mean, variance):
        out, *saved = aten.native_batch_norm(x, weight, bias, mean, variance, training, 0.3, 1e-2)
        return out, mean, variance, *(saved if training else [])

    x = torch.randn(shape) + torch.randn(shape[0]).view(-1, *[1] * (len(shape) - 1))
    weight, bias, mean, variance = torch.rand(4, shape[1])
    assert_as_accurate(normalize, x, weight, bias, mean, variance)
    assert_as_accurate(normalize, x, None, None, mean, variance)
    if training:
        assert_as_accurate(normalize, x, weight, bias, None, None)


def test_layer_norm_of_a_constant_row_is_zero():
    assert not F.layer_norm(torch.full((2, 777), 1234.567, device="mydev"), (777,)).any()


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"])
def test_arithmetic_has_the_bits_and_strides_of_the_cpu(op):
    for shape in [(), (1,), (17,), (2, 1, 3), (4, 3, 1, 1), (40001,)]:
        for other in [torch.randn(shape), torch.randn(()), 0.1, 3, 0, 2**40 + 1]:
            assert_same_bits(getattr(torch.Tensor, op), torch.randn(shape), other)
    assert_same_bits(getattr(torch.Tensor, op), torch.randn(4, 1, 1, 3).permute(0, 3, 1, 2), 2.5)


def test_relu_and_its_gradient_have_the_bits_of_the_cpu():
    x = torch.tensor([-torch.inf, -1, -0.0, 0, 1e-42, 2, torch.inf, torch.nan]).repeat(8, 5)
    for relu in torch.relu, torch.relu_:
        assert_same_bits(lambda x, relu=relu: (relu(x), relu(x).signbit()), x)
    for threshold in 0, 2:
        assert_same_bits(aten.threshold_backward, x.flatten().sort().values.view_as(x), x, threshold)


@pytest.mark.parametrize("exponent", [2, 3.0, 0.5])
def test_powers_have_the_bits_of_the_cpu(exponent):
    assert_same_bits(torch.pow, torch.randn(5, 21), exponent)


def test_cat_along_any_dimension(rng):
    for _ in range(60):
        sizes = [rng.choice([1, 2, 5, 40]) for _ in range(rng.randint(1, 4))]
        dim, dtype = rng.randrange(len(sizes)), rng.choice([torch.float32, torch.int8, torch.complex128])
        parts = [torch.randint(99, (*sizes[:dim], rng.randint(0, 4), *sizes[dim + 1 :])).to(dtype) for _ in range(3)]
        assert_same_bits(lambda dim, *parts: torch.cat(parts, dim), dim - rng.choice([0, len(sizes)]), *parts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x, "shapes cannot be multiplied"),
        (lambda x: torch.addmm(x[0], x, x.T), "size"),
        (lambda x: torch.cat([x, x.T.contiguous()]), "Sizes of tensors must match"),
        (lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]), "single memory location"),
        (lambda x: F.layer_norm(x, (7,)), "normalized_shape"),
        (lambda x: F.max_pool2d(x[None], 2, padding=2), "pad should be at most half"),
        (lambda x: x + x.cpu(), "Move it with"),
    ],
)
def test_bad_arguments_get_the_usual_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(20, 30, device="mydev"))


def test_results_do_not_depend_on_the_number_of_threads():
    x, weight = torch.randn(70, 800, device="mydev"), torch.randn(800, 300, device="mydev")
    image, filters = torch.randn(2, 40, 14, 14, device="mydev"), torch.randn(40, 40, 3, 3, device="mydev")
    heads = torch.randn(1, 2, 200, 32, device="mydev", requires_grad=True)

    def run(threads):
        torch.set_num_threads(threads)
        attended = F.scaled_dot_product_attention(heads, heads, heads)
        convolved = [F.conv2d(image, filters, stride=stride, padding=1) for stride in (1, 2)]
        gradient = torch.autograd.grad(attended, heads, attended)
        products = [x[:rows] @ b for rows in (1, 2, 9, 32, 70) for b in (weight, weight.T.contiguous().T)]
        return products, convolved, attended, gradient

    usual = torch.get_num_threads()
    try:
        for threads in (2, 3, 5):
            torch.testing.assert_close(run(threads), run(1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(usual)


def test_autocast_for_the_cpu_leaves_the_device_alone():
    image, depthwise = torch.randn(1, 4, 9, 9, device="mydev"), torch.randn(4, 1, 3, 3, device="mydev")
    with torch.autocast("cpu"):
        inside = F.conv2d(image, depthwise, groups=4)
    assert torch.equal(inside, F.conv2d(image, depthwise, groups=4))


def test_backward_runs_on_the_calling_thread(run_python):
    result = run_python("""
        import threading, torch, torch_mydev
        x = torch.ones(2, device="mydev", requires_grad=True)
        x.register_hook(lambda _: print(threading.current_thread().name))
        x.sum().backward()
    """)
    assert result.stdout.strip() == "MainThread", result.stderr


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="there is no second instruction set")
def test_the_avx2_kernels_pass_the_same_tests(run_python):
    code = f"import pytest; raise SystemExit(pytest.main(['-qx', {__file__!r}, '-k', 'not avx2 and not calling']))"
    result = run_python(code, ATEN_CPU_CAPABILITY="avx2")
    assert result.returncode == 0, result.stdout
