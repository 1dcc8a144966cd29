"""At ten times the size, work and memory grow no faster than the job."""

import time
import timeit

import pytest
import torch
from memory_baseline import settle_memory
from torch import nn
from torch.nn import functional
from torch_mydev import sim

WIDTH = 32
# Ten, and a fifth more for searches in longer tables and for the partial results of reductions that are now split.
LINEAR = 12


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.linear = nn.Embedding(50, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        x = self.linear(self.norm(self.embedding(tokens))).unsqueeze(1)
        x = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return functional.cross_entropy(x.view(-1, WIDTH), tokens.flatten())


def cost_of(work):
    """Peak memory and allocations on any engine, and on the simulator also its counts."""

    def totals():
        torch.mydev.synchronize()
        counts = sim.counters() if torch.mydev.engine() == "sim" else {}
        counts = {name: counts[name] for name in counts.keys() & {"launches", "instructions", "global_bytes_read"}}
        return counts | {"allocations": torch.mydev.memory_stats()["allocation.all.allocated"]}

    work()
    settle_memory()
    before, held = totals(), torch.mydev.memory_stats()["requested_bytes.all.current"]
    torch.mydev.reset_peak_memory_stats()
    work()
    return {name: total - before[name] for name, total in totals().items()} | {
        "memory": torch.mydev.memory_stats()["requested_bytes.all.peak"] - held
    }


def assert_grows_at_most(small, large, **factors):
    growth = {name: round(large[name] / small[name], 2) for name in small}
    print(growth)
    assert {name: factor for name, factor in growth.items() if factor > factors.get(name, LINEAR)} == {}


def cost_of_step(batch, length, device):
    model, tokens = Block().to(device), torch.randint(WIDTH, (batch, length)).to(device)
    return cost_of(lambda: torch.autograd.grad(model(tokens), list(model.parameters())))


def test_ten_times_the_batch(device):
    assert_grows_at_most(cost_of_step(2, 64, device), cost_of_step(20, 64, device), launches=1.5, allocations=1.5)


def test_ten_times_the_sequence_needs_no_more_memory_than_ten_times_the_batch(device):
    # The CPU's attention has scratch tiles that stop growing at 768 positions.
    length = 768 if torch.mydev.engine() == "host" else 128
    wide, long = cost_of_step(10, length, device), cost_of_step(1, 10 * length, device)
    # Attention compares every pair of positions, and splits a lone sequence over more blocks, with partial results.
    assert_grows_at_most(wide, long, memory=1.5, launches=1.5, allocations=1.5, instructions=10, global_bytes_read=10)


def test_ten_times_the_parameters_in_an_optimizer(device):
    def cost(count):
        parameters = [torch.ones(100, device=device) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        return cost_of(lambda: torch.optim.Adam(parameters).step())

    assert_grows_at_most(cost(20), cost(200))


@pytest.mark.parametrize("count", [2_000, 20_000])
def test_live_tensors_reserve_what_they_need_and_holes_are_used_again(device, count):
    settle_memory()
    torch.mydev.empty_cache()
    before = torch.mydev.memory_reserved()
    tensors = [torch.empty(512 * (1 + i % 3), dtype=torch.uint8, device=device) for i in range(count)]
    reserved = torch.mydev.memory_reserved()
    assert reserved - before <= count * 1024 + (2 << 20)
    del tensors[::2]
    tensors += [torch.empty(512, dtype=torch.uint8, device=device) for _ in range(count // 2)]
    assert torch.mydev.memory_reserved() == reserved


@pytest.mark.host_engine
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_an_optimizers_time_is_linear_in_its_number_of_parameters(device, kind):
    def seconds(count):
        parameters = [torch.ones(4, device=device) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        return min(timeit.repeat(kind(parameters).step, timer=time.process_time, repeat=4, number=1))

    # Quadratic time gives a hundred; caches make ten more like fifteen.
    assert seconds(5000) < 30 * seconds(500)
