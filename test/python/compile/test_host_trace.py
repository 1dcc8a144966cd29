"""On the host engine, a compiled graph's third call with the same layouts runs without Python."""

import contextlib
import copy
import threading

import gguf
import pytest
import torch
import torch.nn.functional as F
from compiled import fresh_dynamo  # noqa: F401
from cpu_reference import noise
from torch import nn
from torch.utils._pytree import tree_map_only
from torch_mydev._C import Traces

pytestmark = pytest.mark.host_engine


@contextlib.contextmanager
def replays(count):
    before = Traces.replays()
    yield
    assert Traces.replays() - before == count


def check(function, calls, device, *, replayed, **options):
    """Holds every result until the end, so none may be overwritten."""
    compiled = torch.compile(function, **options)
    with replays(replayed):
        results = [compiled(*(x.to(device) for x in call)) for call in calls]
    torch.testing.assert_close(results, [function(*call) for call in calls], check_device=False)


def block(x, w, b):
    h = F.linear(x, w, b).relu()
    q = h.view(1, 4, 2, 16).transpose(1, 2)
    return F.scaled_dot_product_attention(q, q, q), (h.t() @ x).sort().values, h[1:]


def block_operands(seed, dtype=torch.float32):
    return [(noise(*size, seed=seed + i) / 4).to(dtype) for i, size in enumerate([(4, 32), (32, 32), (32,)])]


def test_a_replay_reads_its_own_arguments_and_makes_new_results(device):
    check(block, [block_operands(seed) for seed in range(6)], device, replayed=4)


def test_a_product_of_converted_operands_converts_them_again(device):
    check(F.linear, [block_operands(seed, torch.bfloat16) for seed in range(4)], device, replayed=2)


def packed_product(name, seed, device):
    """An op of packed weights, and its operands."""
    torch.manual_seed(seed)
    x, weight, octets = torch.randn(2, 128), torch.randn(16, 128), torch.randint(256, (16, 128)).to(torch.uint8)
    if name == "int8":
        return torch._weight_int8pack_mm, [x, octets.view(torch.int8), torch.rand(16)]
    if name == "int4":
        tiles = torch._convert_weight_to_int4pack(octets[:, :64].contiguous().to(device), 2)
        return torch._weight_int4pack_mm, [x.bfloat16(), tiles, 32, torch.rand(4, 16, 2).bfloat16()]
    blocks = torch.from_numpy(gguf.quantize(weight.numpy(), gguf.GGMLQuantizationType[name]))
    return torch.ops.mydev.block_linear, [x, blocks, name, torch.randn(16)]


@pytest.mark.parametrize("name", ["Q4_0", "int8", "int4"])
def test_a_replay_reads_other_packed_weights(device, name):
    op = packed_product(name, 0, device)[0]
    compiled = torch.compile(lambda *operands: op(*operands), fullgraph=True)
    calls = [
        tree_map_only(torch.Tensor, lambda x: x.to(device), packed_product(name, seed, device)[1]) for seed in range(4)
    ]
    with replays(2):
        for call in calls:
            torch.testing.assert_close(compiled(*call), op(*call), rtol=0, atol=0)


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="ATen's kernels need the dispatcher"
)
def test_products_and_attention_skip_the_dispatcher(device):
    def layer(x, w, blocks):
        heads = torch.ops.mydev.block_linear(F.linear(x, w), blocks, "Q4_0").view(1, 2, 2, 8)
        return F.scaled_dot_product_attention(heads, heads, heads)

    x, blocks = (operand.to(device) for operand in packed_product("Q4_0", 0, device)[1][:2])
    compiled, w, before = torch.compile(layer), noise(128, 128).to(device) / 64, Traces.traced_ops()
    with replays(1):
        for scale in (1, 2, 3):
            torch.testing.assert_close(compiled(x * scale, w, blocks), layer(x * scale, w, blocks))
    assert Traces.traced_ops() == before


def test_each_shape_has_its_own_trace(device):
    calls = [[noise(rows, 8, seed=seed)] for seed in range(3) for rows in (3, 5, 9)]
    check(lambda x: (x.sin() @ x.t()) * x.shape[0], calls, device, replayed=3, dynamic=True)


def test_a_number_that_no_tensor_depends_on_needs_no_new_trace(device):
    def function(x, scale, count):
        return x * scale, 2 * count + 1

    compiled, x = torch.compile(function, dynamic=True), noise(8)
    with replays(2):
        for count, scale in enumerate([3, 3, 3, 4, 3], start=10):
            torch.testing.assert_close(
                compiled(x.to(device), scale, count), function(x, scale, count), check_device=False
            )


def test_an_argument_at_another_offset_is_read_there(device):
    data, compiled = noise(4, 8), torch.compile(lambda x: x * 2 + 1)
    on_device = data.to(device)
    for row in (0, 0, 0, 1, 1, 1, 0, 2):
        torch.testing.assert_close(compiled(on_device[row]).cpu(), data[row] * 2 + 1)


def test_arguments_that_shared_memory_need_not_go_on_to(device):
    compiled, (a, b) = torch.compile(lambda x, y: x - 2 * y), (noise(2, 8, seed=seed).to(device) for seed in (0, 1))
    for other in (a, a, a, b, b, a):
        torch.testing.assert_close(compiled(a[0], other[1]).cpu(), a.cpu()[0] - 2 * other.cpu()[1])


@pytest.mark.parametrize("share", [torch._lazy_clone, torch.from_dlpack])
def test_storages_that_shared_memory_need_not_go_on_to(device, share):
    compiled, (a, b) = torch.compile(lambda x, y: x @ y), (noise(32, 32, seed=seed).to(device) for seed in (0, 1))
    with replays(1):
        for other in (share(a), share(a), b):
            torch.testing.assert_close(compiled(a, other), a @ other)


def test_a_graph_with_constants_replays(device):
    calls = [[noise(2, 10, seed=seed)] for seed in range(4)]
    check(lambda x: x[:, [0, 3, 1, 2, 5, 4, 7, 6, 9, 8]] + 1, calls, device, replayed=2)


def test_a_replay_mutates_its_input_once_and_draws_fresh_numbers(device):
    compiled, count = torch.compile(lambda n: n.add_(1) * torch.rand_like(n)), torch.zeros(4, device=device)
    with replays(3):
        draws = {tuple((compiled(count) / count).tolist()) for _ in range(5)}
    assert (len(draws), count.tolist()) == (5, [5] * 4)


def test_a_replay_that_writes_a_lazy_clone_leaves_the_original(device):
    compiled, original = torch.compile(lambda x: x.mul_(2).sum()), torch.ones(8, device=device)
    with replays(2):
        sums = [compiled(torch._lazy_clone(original)).item() for _ in range(4)]
    assert (sums, original.tolist()) == ([16] * 4, [1] * 8)


def define(name, kernel):
    torch.library.define(f"mydev_test::{name}", "(Tensor x) -> Tensor")
    torch.library.impl(f"mydev_test::{name}", "default", kernel)
    torch.library.register_fake(f"mydev_test::{name}", torch.empty_like)
    return getattr(torch.ops.mydev_test, name)


@pytest.mark.parametrize("kind", ["impl", "custom_op"])
def test_an_op_written_in_python_runs_whole_in_each_call(device, kind):
    def kernel(x: torch.Tensor) -> torch.Tensor:
        seen.append(len(seen))
        return x @ x

    if kind == "impl":
        square = define("traced_square", kernel)
    else:
        square = torch.library.custom_op("mydev_test::untraced_square", kernel, mutates_args=())
        square.register_fake(torch.empty_like)
    seen, compiled = [], torch.compile(lambda x: square(x + 1))
    with replays(2 if kind == "impl" else 0):
        results = [compiled(torch.full((32, 32), float(n), device=device))[1, 1].item() for n in range(4)]
    assert (seen, results) == ([0, 1, 2, 3], [32, 128, 288, 512])


def test_a_result_whose_layout_changes_is_still_read_right(device):
    fickle_copy = define("fickle_copy", lambda x: x.t().contiguous().t() if x[0, 0] < 0 else x.clone())
    calls = [[sign * torch.arange(1.0, 7).view(2, 3)] for sign in (1, 1, -1, 1)]
    check(lambda x: fickle_copy(x) + torch.arange(3, device=x.device), calls, device, replayed=2)


@pytest.mark.parametrize(
    "function",
    [lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), lambda x: x[x > 0].sum() + x],
    ids=["branch", "size"],
)
def test_what_depends_on_values_is_never_replayed(device, function):
    calls = [[torch.arange(8.0) - shift] for shift in (0, 1, 2, 7, 3)]
    check(function, calls, device, replayed=0, fullgraph=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x[4 - y], "index out of bounds"),
        pytest.param(
            lambda x, y: x // y,
            "ZeroDivisionError",
            marks=pytest.mark.skipif(torch.__version__ < "2.13", reason="Inductor's C++ does not check divisors yet"),
        ),
    ],
)
def test_an_error_in_a_replay_is_raised_and_harms_no_later_call(device, function, message):
    compiled, x = torch.compile(function), torch.arange(4, device=device)
    with replays(2):
        compiled(x, x + 1), compiled(x, x + 1)
        with pytest.raises(RuntimeError, match=message):
            compiled(x, x * 0)
        assert torch.equal(compiled(x, x * 0 + 2), function(x, x * 0 + 2))


def test_the_profiler_still_sees_the_products(device):
    compiled, x = torch.compile(lambda x: x.sin() @ x), noise(32, 32).to(device)
    compiled(x), compiled(x), compiled(x)
    with torch.profiler.profile() as profile:
        compiled(x)
    assert "aten::mm" in {event.name for event in profile.events()}


def test_a_replay_keeps_no_memory_and_needs_no_more(device):
    compiled, x = torch.compile(lambda x: (((x @ x).sin() @ x).cos() @ x).sum()), noise(256, 256).to(device)
    peaks, before = [], torch.mydev.memory_allocated()
    for _ in range(4):
        torch.mydev.reset_peak_memory_stats()
        compiled(x)
        peaks.append(torch.mydev.max_memory_allocated())
    assert (peaks[3] <= peaks[0], torch.mydev.memory_allocated()) == (True, before)


def test_threads_share_a_trace(device):
    compiled, calls = torch.compile(block), [block_operands(seed) for seed in range(4)]
    on_device, results = [[x.to(device) for x in call] for call in calls], {}
    compiled(*on_device[0]), compiled(*on_device[0])

    def work(i):
        results[i] = [compiled(*on_device[i]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    with replays(200):
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    torch.testing.assert_close(results, {i: [block(*calls[i])] * 50 for i in range(4)}, check_device=False)


def test_a_training_step_replays_both_passes_and_follows_the_cpu(device):
    reference = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, 8))
    model = copy.deepcopy(reference).to(device)
    with replays(6):
        for each, call, where in [(reference, reference, "cpu"), (model, torch.compile(model), device)]:
            optimizer = torch.optim.SGD(each.parameters(), 0.1)
            for seed in range(5):
                optimizer.zero_grad()
                call(noise(6, 32, seed=seed).to(where)).square().mean().backward()
                optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False)
