"""mode="reduce-overhead"."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from compiled import counted, fresh_dynamo  # noqa: F401
from cpu_reference import noise
from torch import nn
from torch_mydev.compile import replay


def replayed(function):
    return torch.compile(function, mode="reduce-overhead", fullgraph=True)


def test_results_of_earlier_calls_are_never_overwritten(device):
    compiled, inputs = replayed(lambda x: x * 2 + 1), [noise(8, seed=seed) for seed in range(7)]
    results = [compiled(x.to(device)) for x in inputs]
    torch.testing.assert_close([result.cpu() for result in results], [x * 2 + 1 for x in inputs])


@pytest.mark.cuda_engine
def test_a_replay_mutates_its_input_once_and_draws_fresh_numbers(device):
    compiled, count = replayed(lambda count: count.add_(1) * torch.rand_like(count)), torch.zeros(4, device=device)
    draws = {tuple((compiled(count) / count).tolist()) for _ in range(5)}
    assert (len(draws), count.tolist()) == (5, [5] * 4)


@pytest.mark.cuda_engine
def test_a_graph_that_waits_for_the_device_runs_uncaptured(device):
    @torch.library.custom_op("mydev_test::scaled_by_first", mutates_args=())
    def scaled_by_first(x: torch.Tensor) -> torch.Tensor:
        return x * x[0].item()

    scaled_by_first.register_fake(torch.empty_like)
    compiled = replayed(lambda x: scaled_by_first(x + 1))
    assert [compiled(torch.full((2,), float(n), device=device))[1].item() for n in range(4)] == [1, 4, 9, 16]


@pytest.mark.simulator
def test_recordings_out_of_use_make_room_for_new_ones(device, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_RECORDINGS", 2)
    monkeypatch.setattr(replay, "_MAX_CALLS_REMEMBERED", 4)
    step, caches = replayed(lambda cache: cache.add_(1) * 2), [torch.zeros(4, device=device) for _ in range(8)]
    last_results = []
    for cache in caches:
        with counted() as counts:
            assert [step(cache)[0].item() for _ in range(2)] == [2, 4]
            last_results.append(step(cache))
        assert counts["graph_launches"] == 2
    assert torch.stack(last_results).tolist() == [[6] * 4] * 8


@pytest.mark.simulator
def test_calls_that_take_turns_do_not_drive_out_each_others_recordings(device, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_RECORDINGS", 2)
    step, caches = replayed(lambda cache: cache.add_(1) * 2), [torch.zeros(4, device=device) for _ in range(3)]
    with mock.patch.object(replay, "_Recording", wraps=replay._Recording) as capture:
        for cache in caches * 5:
            step(cache)
    assert (capture.call_count, torch.stack(caches).tolist()) == (2, [[5] * 4] * 3)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("function", "replays"),
    [
        (lambda x, n: (x * 2, n + 1, n // 2), 4),
        (lambda x, n: (x + n, n + 1), 0),
        (lambda x, n: (x[:n].sum(), n + 1), 0),
    ],
    ids=["counter", "operand", "size"],
)
def test_one_recording_serves_all_values_of_an_integer_that_no_tensor_depends_on(device, function, replays):
    compiled, x = torch.compile(function, mode="reduce-overhead", dynamic=True), noise(20)
    with counted() as counts:
        for n in range(3, 8):
            torch.testing.assert_close(compiled(x.to(device), n), function(x, n), check_device=False)
    assert counts["graph_launches"] == replays


@pytest.mark.simulator
def test_a_training_step_replays_both_passes_and_follows_the_cpu(device):
    def step(model, x, optimizer):
        optimizer.zero_grad()
        model(x).backward(torch.ones(6, 4, device=x.device))
        optimizer.step()

    reference = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4))
    model = copy.deepcopy(reference).to(device)
    compiled, optimizers = replayed(model), [torch.optim.SGD(each.parameters(), 0.1) for each in (reference, model)]
    for seed in range(6):
        step(reference, noise(6, 8, seed=seed), optimizers[0])
        with counted() as counts:
            step(compiled, noise(6, 8, seed=seed).to(device), optimizers[1])
    assert counts["graph_launches"] == 2
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.simulator
@torch.no_grad()
def test_a_decode_step_is_one_graph_launch(device):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.project, self.head = nn.Embedding(20, 16), nn.Linear(16, 48), nn.Linear(16, 20)
            self.register_buffer("cache", torch.zeros(2, 1, 1, 8, 16))

        def forward(self, token, position):
            query, *remembered = self.project(self.embedding(token)).view(3, 1, 1, 1, 16)
            self.cache.index_copy_(3, position, torch.stack(remembered))
            mask = torch.arange(8, device=token.device)[None] <= position
            return self.head(F.scaled_dot_product_attention(query, *self.cache, mask)).view(1, -1)

    reference = Decoder()
    compiled = replayed(copy.deepcopy(reference).to(device))
    for position in torch.arange(5)[:, None]:
        arguments = (position * 3).to(device), position.to(device)
        with counted() as counts:
            logits = compiled(*arguments)
        torch.testing.assert_close(logits.cpu(), reference(position * 3, position))
        del logits
    assert (counts["graph_launches"], counts["launches"]) == (1, 0)
