import copy

import numpy
import pytest
import torch
import torch_mydev
from capturing import capture
from memory_baseline import settle_memory
from small_models import FAMILIES
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_mydev.interop import export

# If it were collected, torch.ops would keep its dead ops, on which export fails.
LIBRARY = torch.library.Library("graph_test", "FRAGMENT")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_replay_reads_and_writes_the_captured_tensors(device, mode):
    x, total = torch.ones(2, 3, device=device), torch.zeros(6, device=device)
    with mode():
        graph, y = capture(lambda: total.add_((x + x).t().reshape(6)) + 1)
    assert total.tolist() == [0] * 6, "a capture runs nothing"
    for value in (1, 10):
        x.fill_(value)
        graph.replay()
    assert (total.tolist(), y.tolist()) == ([22] * 6, [23] * 6)


@pytest.mark.simulator
def test_a_replay_is_one_graph_launch(device):
    x = torch.ones(8, device=device)
    graph, y = capture(lambda: x + x + x + x)
    before = torch_mydev.sim.counters()
    graph.replay()
    assert y.tolist() == [4] * 8
    assert torch_mydev.sim.counters()["graph_launches"] == before["graph_launches"] + 1


def test_each_replay_draws_the_numbers_that_eager_calls_would(device):
    own = torch.Generator(device)

    def draw():
        return torch.rand(9, device=device) + torch.rand(9, device=device) + torch.rand(9, device=device, generator=own)

    def sequence(step):
        torch.manual_seed(1)
        own.manual_seed(2)
        return [step().tolist(), step().tolist(), draw().tolist()]

    state = torch.mydev.get_rng_state()
    graph, y = capture(draw)
    assert torch.equal(torch.mydev.get_rng_state(), state)
    replayed = sequence(lambda: graph.replay() or y)
    assert replayed == sequence(draw) and replayed[0] != replayed[1]


def test_the_graphs_memory_is_not_lent_to_others(device):
    x = torch.ones(256, device=device)
    context = torch.mydev.graph(torch.mydev.Graph())
    graph, y = capture(lambda: (x + x) + (x + x))
    torch.mydev.empty_cache()
    with context.capture_stream:
        bystanders = [torch.full((256,), 7.0, device=device) for _ in range(4)]
        graph.replay()
        assert y.tolist() == [4] * 256 and all(tensor.tolist() == [7] * 256 for tensor in bystanders)


@pytest.mark.cuda_engine
def test_graphs_share_a_pool_and_give_it_back(device):
    x = torch.ones(4 << 20, dtype=torch.uint8, device=device)
    settle_memory()
    torch.mydev.empty_cache()
    before = torch.mydev.memory_reserved()
    first = capture(lambda: x + x)[0]
    with_one = torch.mydev.memory_reserved()
    second = capture(lambda: x + x, pool=first.pool())[0]
    first.reset()
    torch.mydev.empty_cache()
    assert torch.mydev.memory_reserved() == with_one > before
    del second
    torch.mydev.empty_cache()
    assert torch.mydev.memory_reserved() == before


def test_a_capture_can_fork_to_another_stream_and_join_again(device):
    x, side = torch.ones(32, device=device), torch.mydev.Stream()

    def work():
        side.wait_stream(torch.mydev.current_stream())
        with torch.mydev.stream(side):
            assert torch.mydev.is_current_stream_capturing()
            branch = x + x
        torch.mydev.current_stream().wait_stream(side)
        return branch + x

    graph, y = capture(work)
    x.fill_(2)
    graph.replay()
    assert y.tolist() == [6] * 32


def test_a_captured_upload_reads_the_pinned_tensor_at_each_replay(device):
    pinned = torch.zeros(4).pin_memory()
    graph, y = capture(lambda: pinned.to(device, non_blocking=True) + 1)
    pinned.fill_(5)
    graph.replay()
    assert y.tolist() == [6] * 4


@pytest.mark.parametrize(
    ("wait", "name"),
    [
        (lambda x: x[0].item(), r"_local_scalar_dense\(\)"),
        (lambda x: x.cpu(), r"copy_?\(\)"),
        (lambda x: x.copy_(torch.ones(4)), r"copy_\(\)"),
        (lambda x: x.nonzero(), r"nonzero\(\)"),
        (lambda x: torch.mydev.synchronize(), "synchronize the device"),
        (lambda x: torch.mydev.current_stream().synchronize(), "synchronize the stream"),
    ],
)
def test_waiting_during_capture_raises_and_leaves_the_stream_usable(device, wait, name):
    x, graph, stream = torch.ones(4, device=device), torch.mydev.Graph(), torch.mydev.Stream()
    with pytest.raises(RuntimeError, match=f"{name}.*during graph capture"), torch.mydev.graph(graph, stream=stream):
        wait(x.add_(1))
    with stream:
        assert not torch.mydev.is_current_stream_capturing() and (x + x).tolist() == [2] * 4
    with torch.mydev.graph(graph, stream=stream):
        x.add_(1)
    graph.replay()
    assert x.tolist() == [2] * 4


def test_misuse_is_explained():
    graph = torch.mydev.Graph()
    with pytest.raises(RuntimeError, match="has no capture"):
        graph.replay()
    with pytest.raises(RuntimeError, match="default stream cannot be captured"):
        graph.capture_begin()
    graph = capture(lambda: None)[0]
    with pytest.raises(RuntimeError, match=r"Call reset\(\)"), torch.mydev.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="cannot replay a graph during graph capture"):
        capture(graph.replay)
    assert torch.mydev.current_stream() == torch.mydev.default_stream()


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def test_a_replayed_training_step_matches_the_cpu(device):
    reference, batches = small_model(), torch.randn(3, 5, 4)
    model, batch = copy.deepcopy(reference).to(device), torch.zeros(5, 4, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    graph, _ = capture(lambda: train_step(model, optimizer, batch))
    for data in batches:
        batch.copy_(data)
        graph.replay()
        train_step(reference, torch.optim.SGD(reference.parameters(), lr=0.1), data)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False)


def test_graphed_callables_accumulate_the_cpus_gradients(device):
    reference, batches = small_model().eval(), torch.randn(3, 5, 4)
    model = copy.deepcopy(reference).to(device)
    samples = (torch.zeros(5, 4, device=device),), (torch.zeros(5, 2, device=device, requires_grad=True),)
    model, square = torch.mydev.make_graphed_callables((model, torch.square), samples, num_warmup_iters=1)
    for data in batches:
        square(model(data.to(device))).sum().backward()
        reference(data).square().sum().backward()
    gradients = [[parameter.grad.cpu() for parameter in net.parameters()] for net in (model, reference)]
    torch.testing.assert_close(*gradients)


def test_a_checkpoint_recomputes_with_the_mask_of_its_forward_pass(device):
    x = torch.ones(256, device=device, requires_grad=True)

    def step():
        y = checkpoint(nn.functional.dropout, nn.functional.dropout(x), use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0], torch.rand(4, device=device)

    graph, results = capture(step)
    torch.manual_seed(0)
    replayed = [graph.replay() or [result.tolist() for result in results] for _ in range(2)]
    torch.manual_seed(0)
    assert replayed == [[result.tolist() for result in step()] for _ in range(2)]
    assert replayed[0][0] == replayed[0][1] != replayed[1][0]


def test_a_generator_cannot_be_sent_to_a_fixed_state_during_capture(device):
    state = torch.mydev.get_rng_state()
    with pytest.raises(RuntimeError, match="cannot seed or move a generator during graph capture"):
        capture(lambda: torch.manual_seed(1))
    with pytest.raises(RuntimeError, match="state from outside the graph"):
        capture(lambda: torch.mydev.set_rng_state(state) or torch.rand(4, device=device))
    with pytest.raises(RuntimeError, match="state from outside the graph"):
        capture(lambda: torch.mydev.set_rng_state(state))
    with pytest.raises(RuntimeError, match="holds only within that capture"):
        torch.mydev.set_rng_state(capture(torch.mydev.get_rng_state)[1])
    assert torch.equal(torch.mydev.get_rng_state(), state)


@pytest.mark.parametrize("options", [{"capturable": True}, {"capturable": True, "fused": True}], ids=str)
def test_a_replayed_adam_step_counts(device, options):
    reference, batch = nn.Linear(4, 2), torch.randn(5, 4)
    model = copy.deepcopy(reference).to(device)
    on_device = model, torch.optim.Adam(model.parameters(), lr=0.05, **options), batch.to(device)
    on_cpu = reference, torch.optim.Adam(reference.parameters(), lr=0.05), batch
    train_step(*on_device)
    graph, _ = capture(lambda: train_step(*on_device))
    for _ in range(4):
        graph.replay()
    for _ in range(5):
        train_step(*on_cpu)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop, torch.optim.Adafactor])
def test_a_step_that_counts_on_the_cpu_is_refused(device, kind):
    model, batch = nn.Linear(4, 2).to(device), torch.ones(5, 4, device=device)
    optimizer = kind(model.parameters())
    train_step(model, optimizer, batch)
    with pytest.raises(RuntimeError, match="capturable=True"):
        capture(lambda: train_step(model, optimizer, batch))
    assert optimizer.state[model.weight]["step"] == 1


def test_a_step_that_makes_the_optimizers_state_is_refused(device):
    model, batch = nn.Linear(4, 2).to(device), torch.ones(5, 4, device=device)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    with pytest.raises(RuntimeError, match="Take one step before the capture"):
        capture(lambda: train_step(model, optimizer, batch))
    assert not optimizer.state


def test_a_replay_reads_a_buffer_that_the_capture_only_allocated(device):
    graph, (inbox, doubled) = capture(lambda: (inbox := torch.empty(300, device=device), inbox * 2))
    inbox.fill_(4)
    graph.replay()
    assert doubled.tolist() == [8] * 300


def test_a_capture_reuses_the_memory_of_intermediates(device):
    def chain():
        y = x
        for _ in range(40):
            y = y + 1
        return y

    x = torch.zeros(1 << 14, device=device)
    settle_memory()
    before = torch.mydev.memory_allocated()
    torch.mydev.reset_peak_memory_stats()
    graph, y = capture(chain)
    graph.replay()
    assert y.eq(40).all() and torch.mydev.max_memory_allocated() - before <= 4 * x.nbytes


def test_a_capture_does_not_look_at_values(device):
    table, ids = torch.arange(6.0, device=device).view(3, 2), torch.full((2,), 99, device=device)
    graph, rows = capture(lambda: nn.functional.embedding(ids, table) + table[ids])
    ids.fill_(2)
    graph.replay()
    assert rows.tolist() == [[8, 10]] * 2


def test_a_compiled_function_is_captured(device):
    function, x = torch.compile(lambda x: (x @ x.T).sin() + 1, fullgraph=True), torch.zeros(4, 6, device=device)
    function(x)
    graph, y = capture(lambda: function(x))
    later = torch.randn(4, 6)
    x.copy_(later)
    graph.replay()
    torch.testing.assert_close(y.cpu(), (later @ later.T).sin() + 1)


def test_a_compiled_function_that_counts_on_the_cpu_is_refused(device):
    function, count, x = (
        torch.compile(lambda count, x: x * count.add_(1)),
        torch.zeros(()),
        torch.ones(4, device=device),
    )
    assert function(count, x).tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="cannot write a CPU tensor"):
        capture(lambda: function(count, x))
    assert count == 1


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="this PyTorch has no torch.accelerator.Graph")
def test_the_accelerators_graph_is_ours(device):
    x, graph = torch.ones(4, device=device), torch.accelerator.Graph()
    with torch.Stream(device), graph:
        y = x * 2
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [6] * 4


@pytest.mark.host_engine
def test_a_custom_op_that_writes_memory_itself_is_replayed(device):
    @torch.library.custom_op("graph_test::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        numpy.asarray(export(y))[:] = numpy.asarray(export(x)) * 3
        return y

    x = torch.ones(4, device=device)
    graph, y = capture(lambda: triple(x + 1) + 1)
    x.fill_(2)
    graph.replay()
    assert y.tolist() == [10] * 4


@pytest.mark.host_engine
@pytest.mark.parametrize("name", ["vit", "resnet", "lstm"])
def test_a_models_replayed_gradients_are_its_eager_ones(device, name):
    model, inputs = FAMILIES[name]()
    model.to(device).eval()
    inputs = {key: value.to(device) for key, value in inputs.items()}

    def gradients():
        return torch.autograd.grad(model(**inputs)["loss"], list(model.parameters()))

    graph, replayed = capture(gradients)
    for parameter in model.parameters():
        parameter.data.mul_(0.9)
    graph.replay()
    torch.testing.assert_close(replayed, gradients(), rtol=0, atol=0)


def test_a_graph_follows_a_tensor_that_has_a_lazy_clone(device):
    x, total = torch.ones(4, device=device), torch.zeros(4, device=device)
    clones = x._lazy_clone(), total._lazy_clone()
    graph, _ = capture(lambda: total.add_(x))
    x.fill_(5)
    graph.replay()
    assert [tensor.tolist() for tensor in (total, *clones)] == [[5] * 4, [1] * 4, [0] * 4]


@pytest.mark.host_engine
def test_a_graphs_input_is_not_moved_to_shared_memory(device):
    x = torch.ones(4, device=device)
    graph, y = capture(lambda: x * 2)
    with pytest.raises(RuntimeError, match="a graph or another library still uses"):
        x.share_memory_()
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [10] * 4


@pytest.mark.host_engine
def test_a_custom_op_replays_with_its_autocast_and_random_numbers(device):
    @torch.library.custom_op("primitives_test::noisy_square", mutates_args=())
    def noisy_square(x: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(x) @ x

    x = torch.ones(4, 4, device=device)
    with torch.autocast("mydev", dtype=torch.bfloat16):
        torch.manual_seed(0)
        expected = noisy_square(x)
        torch.manual_seed(0)
        graph, actual = capture(lambda: noisy_square(x))
    graph.replay()
    assert actual.dtype == torch.bfloat16 and torch.equal(actual, expected)


@pytest.mark.host_engine
def test_custom_ops_that_cannot_be_recorded_are_refused(device):
    def define(name, function):
        return torch.library.custom_op(f"graph_test::{name}", function, mutates_args=(), schema="(Tensor x) -> Tensor")

    x = torch.ones(4, device=device)
    download, sample = define("download", lambda x: x.cpu()), define("sample", lambda x: x.multinomial(1))

    def late():
        LIBRARY.define("late(Tensor x) -> Tensor")
        LIBRARY.impl("late", lambda x: x + 1, "PrivateUse1")
        return torch.ops.graph_test.late(x)

    for work, message in (
        (lambda: download(x), "read a value back"),
        (lambda: sample(x), "fake or meta kernel"),
        (late, "defined during graph capture"),
        (lambda: export(x), "Put that work in a custom op"),
    ):
        with pytest.raises(RuntimeError, match=message):
            capture(work)
