"""Generated kernels against eager float64 (for integers, against eager's exact results), with many ops in a graph."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiled import fresh_dynamo  # noqa: F401
from torch._inductor.utils import run_and_get_code
from torch_mydev.compile import runtime

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
# Whole vectors of any width and a tail; and rows that the CUDA engine reads as vectors.
SHAPES = [(19, 147), (12, 136)]
GUARD, GUARD_BYTES = 0xA5, 256
SPECIAL = [math.inf, -math.inf, math.nan, 0.0, -0.0, 1.0, -1.0, 0.5]

# Each rounds once, so its error is relative to its result.
POINTWISE = {
    "ones": lambda x, y: torch.ones_like(x),
    "zeros": lambda x, y: torch.zeros_like(x),
    "full": lambda x, y: torch.full_like(x, -2.5),
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "scale": lambda x, y: x * 0.375,
    "maximum": torch.maximum,
    "where": lambda x, y: torch.where(x > y, x, 1.5),
    "masked_fill": lambda x, y: x.masked_fill(y < 0, -math.inf),
    "clamp": lambda x, y: x.clamp(-2, 3),
    "less": torch.lt,
    "isnan": lambda x, y: x.isnan(),
    "relu": lambda x, y: x.relu(),
    "floor": lambda x, y: x.floor(),
    "round": lambda x, y: x.round(),
    "rsqrt": lambda x, y: x.rsqrt(),
    "log": lambda x, y: x.log(),
    "exp": lambda x, y: x.exp(),
    "tanh": lambda x, y: x.tanh(),
    "sigmoid": lambda x, y: x.sigmoid(),
    "transposed": lambda x, y: x.T.contiguous(),
    "broadcast": lambda x, y: x * y[:, :1],
    "padded": lambda x, y: F.pad(x, (3, 2), value=7.0),
    "joined": lambda x, y: torch.cat([-x[:, 40:], y[:, :40]], 1),
    "gathered": lambda x, y: x[torch.arange(9, device=x.device) * 5 % 11],
}

REDUCTIONS = {
    "row_sums": lambda x, y: x.abs().sum(1),
    "column_sums": lambda x, y: x.abs().sum(0),
    "total": lambda x, y: x.abs().mean(),
    "largest": lambda x, y: x.amax(1),
    "place": lambda x, y: y.argmax(1),
    "variance": lambda x, y: x.var(1),
    "softmax": lambda x, y: (x * 2).masked_fill(y > 1, -math.inf).softmax(1),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "layer_norm": lambda x, y: F.layer_norm(x, x.shape[1:], y[0], y[1]),
    "residual": lambda x, y: x + y,
    "its_norm": lambda x, y: F.rms_norm(x + y, x.shape[1:], eps=1e-6),
}


def index_like(x):
    return torch.arange(x.shape[1], device=x.device)


WRAPPING = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "ones": lambda x, y: torch.ones_like(x),
    "successor": lambda x, y: x + 1 > x,
    "tripled": lambda x, y: x * 3 // 3,
    "negated": lambda x, y: -x < 0,
    "absolute": lambda x, y: x.abs() >= 0,
    "squared": lambda x, y: x * x >= 0,
    "strided": lambda x, y: x[:, ::3] + 1 > x[:, ::3],
    "widened": lambda x, y: (x + y).to(torch.int64),
    "remainder": lambda x, y: x * y % 7,
    "truncated": lambda x, y: torch.fmod(x, 7) + torch.div(x * y, 5, rounding_mode="trunc"),
    "cubed": lambda x, y: x**3 > y,
    "shifted": lambda x, y: (x << 3) >> 2,
    "mixed": lambda x, y: (x ^ y) & ~x,
    "sums": lambda x, y: x.sum(1),
    "largest": lambda x, y: (x - y).amax(0),
    "hashed_range": lambda x, y: index_like(x).to(x.dtype) * (torch.iinfo(x.dtype).max // 3) % 101,
}


def wide_floats(shape, dtype, generator):
    """Of every magnitude that the dtype has, or near 1, and special values in vectors and in tails."""
    limit = math.log2(torch.finfo(dtype).max) - 3
    exponents = (torch.rand(shape, generator=generator, dtype=torch.float64) * 2 - 1) * limit
    exponents[::2] *= 3 / limit
    values = torch.randn(shape, generator=generator, dtype=torch.float64) * exponents.exp2()
    for columns in slice(0, 8), slice(-8, None):
        picks = torch.randint(len(SPECIAL), values[:, columns].shape, generator=generator)
        values[:, columns] = torch.tensor(SPECIAL, dtype=torch.float64)[picks]
    return values.to(dtype)


def wide_integers(shape, dtype, generator):
    values = torch.randint(256, (shape[0], shape[1] * dtype.itemsize), generator=generator, dtype=torch.uint8)
    values = values.view(dtype)
    values[0], values[1] = torch.iinfo(dtype).max, torch.iinfo(dtype).min
    return values


@pytest.fixture
def run_compiled(device, monkeypatch):
    """Runs the ops as one graph of generated kernels, whose every buffer lies between guard bytes."""
    blocks, allocate = [], runtime.empty_strided_mydev

    def guarded(sizes, strides, dtype, index):
        length = allocate(sizes, strides, dtype, index).untyped_storage().nbytes()
        blocks.append(torch.full((length + 2 * GUARD_BYTES,), GUARD, dtype=torch.uint8, device=device))
        return blocks[-1][GUARD_BYTES:-GUARD_BYTES].view(dtype).as_strided(sizes, strides)

    def run(ops, *inputs):
        function = torch.compile(lambda *inputs: {name: op(*inputs) for name, op in ops.items()}, fullgraph=True)
        with monkeypatch.context() as context:
            context.setattr(runtime, "empty_strided_mydev", guarded)
            results, (code,) = run_and_get_code(function, *(tensor.to(device) for tensor in inputs))
        call = code.partition("def call(")[2]
        assert "torch.ops." not in "".join(line.partition("#")[0] for line in call.splitlines()), "An op ran eagerly."
        ours = {block.untyped_storage().data_ptr() for block in blocks}
        assert all(result.untyped_storage().data_ptr() in ours for result in results.values())
        for block in map(torch.Tensor.cpu, blocks):
            assert block[:GUARD_BYTES].eq(GUARD).all() and block[-GUARD_BYTES:].eq(GUARD).all()
        return {name: result.cpu() for name, result in results.items()}

    return run


def in_float64(ops, x, y):
    results = {name: op(x.double(), y.double()) for name, op in ops.items()}
    return {name: result.to(x.dtype) if result.is_floating_point() else result for name, result in results.items()}


def shape_for(dtype):
    """Each width of element meets the ragged shape. Both shapes for each dtype would double the compiler's work."""
    return SHAPES[dtype in (torch.float16, torch.uint8)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pointwise_ops_are_right_over_the_whole_range(run_compiled, dtype):
    generator, info = torch.Generator().manual_seed(1), torch.finfo(dtype)
    x, y = (wide_floats(shape_for(dtype), dtype, generator) for _ in range(2))
    # Narrow dtypes are computed in float32, so only their last rounding shows.
    tolerance = {"rtol": info.eps * (1 if dtype.itemsize == 2 else 4), "atol": info.tiny}
    torch.testing.assert_close(run_compiled(POINTWISE, x, y), in_float64(POINTWISE, x, y), equal_nan=True, **tolerance)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_reductions_lose_only_a_few_roundings(run_compiled, dtype):
    generator, info = torch.Generator().manual_seed(2), torch.finfo(dtype)
    x, y = torch.randn(2, *shape_for(dtype), generator=generator, dtype=torch.float64)
    x, y = (x * torch.logspace(-2, 2, len(x))[:, None]).to(dtype), y.to(dtype)
    y[-1, -1] = math.inf
    error = info.eps * (2 if dtype.itemsize == 2 else 16)
    actual, expected = run_compiled(REDUCTIONS, x, y), in_float64(REDUCTIONS, x, y)
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=error, atol=error)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_around_as_eager_ones_do(run_compiled, dtype):
    generator = torch.Generator().manual_seed(3)
    x, y = (wide_integers(shape_for(dtype), dtype, generator) for _ in range(2))
    expected = {name: op(x, y) for name, op in WRAPPING.items()}
    torch.testing.assert_close(run_compiled(WRAPPING, x, y), expected, rtol=0, atol=0)


def test_masks_convert_to_and_from_every_dtype(run_compiled):
    x, y = torch.rand(2, *SHAPES[0], generator=torch.Generator().manual_seed(4)) < 0.5
    ops = {str(dtype): lambda x, y, dtype=dtype: (x ^ y).to(dtype) + y.to(dtype) for dtype in FLOATS + INTEGERS}
    ops |= {"any": lambda x, y: (x & y).any(0), "count": lambda x, y: x.sum(1), "ones": lambda x, y: torch.ones_like(x)}
    expected = {name: op(x, y) for name, op in ops.items()}
    torch.testing.assert_close(run_compiled(ops, x, y), expected, rtol=0, atol=0)


@pytest.mark.host_engine
def test_division_by_a_constant_rounds_as_the_eager_op_does(run_compiled):
    x = torch.arange(1.0, 148) * 41
    assert run_compiled({"whole": lambda x: (x / 41).floor()}, x)["whole"].tolist() == list(range(1, 148))
