"""The host engine's own steps for SGD, Adam and AdamW."""

import pytest
import torch
from differential import between_guards, spoiled, wide
from torch import optim

pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no kernels of ours"),
]

# The last is shared between threads.
SIZES = 1, 8, 67, 70001


def train(kind, options, weights, gradients):
    optimizer = kind(weights, lr=0.05, **options)
    for step in gradients:
        for weight, gradient in zip(weights, step, strict=True):
            weight.grad = gradient.to(weight)
        optimizer.step()
    return [[weight, *optimizer.state[weight].values()] for weight in weights]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.25, "weight_decay": 0.1}),
        (optim.SGD, {"momentum": 0.5, "nesterov": True}),
        (optim.Adam, {}),
        (optim.Adam, {"betas": (0.0, 0.5), "weight_decay": 0.1, "eps": 1e-3}),
        (optim.AdamW, {"weight_decay": 0.1}),
    ],
)
def test_steps_and_their_state_follow_float64(kind, options):
    torch.manual_seed(0)
    start = [torch.rand(size) + 1 for size in SIZES]
    start[2] = spoiled(start[2])
    # Of one sign, so that nothing cancels and each element can be held to its own size.
    gradients = [[-wide(size).abs() - 1 for size in SIZES] for _ in range(4)]
    weights, guards = zip(*map(between_guards, start), strict=True)

    before = torch.ops.mydev._host_kernel_calls()
    ours = train(kind, options, list(weights), gradients)
    assert torch.ops.mydev._host_kernel_calls() >= before + len(gradients), "ATen ran, not our kernel"
    exact = train(kind, {**options, "foreach": False}, [x.double() for x in start], gradients)
    torch.testing.assert_close(ours, exact, rtol=2e-6, atol=0, equal_nan=True, check_device=False, check_dtype=False)
    assert all(guard.cpu().eq(0xFF).all() for pair in guards for guard in pair)


def test_tiny_gradients_and_zeros_move_adam_as_on_the_cpu():
    torch.manual_seed(0)
    gradients = [[wide(1000) * 1e-6]]
    ours = train(optim.Adam, {}, [torch.zeros(1000, device="mydev")], gradients)
    exact = train(optim.Adam, {}, [torch.zeros(1000, dtype=torch.float64)], gradients)
    torch.testing.assert_close(ours, exact, rtol=2e-6, atol=0, check_device=False, check_dtype=False)
