"""The _foreach_ ops, fused optimizers and gradient clipping."""

import pytest
import torch
import torch_mydev
from cpu_reference import assert_matches_cpu, noise
from torch import optim


def parameters(seed=0):
    """Longer than a block's chunk, empty, misaligned, transposed and 0-dim."""
    shapes = [noise(4101, seed=seed), noise(0), noise(8, seed=seed + 1)[1:], noise(3, 5, seed=seed + 2).t()]
    return [*shapes, noise(seed=seed + 3)]


NUMBERS = [0.5, 1, -2, 3, 0.25]
FOREACH = {
    "unary": lambda a, b: torch._foreach_sigmoid(a),
    "number": lambda a, b: torch._foreach_add(a, 2),
    "numbers": lambda a, b: torch._foreach_div(a, NUMBERS),
    "list": lambda a, b: torch._foreach_sub(a, b, alpha=3),
    "tensor": lambda a, b: torch._foreach_mul(a, b[-1]),
    "addcdiv": lambda a, b: torch._foreach_addcdiv(a, a, b, NUMBERS),
    "lerp": lambda a, b: torch._foreach_lerp(a, b, 0.75),
    "pow": lambda a, b: [torch._foreach_pow(a, 2), torch._foreach_pow(1.5, a)],
    "in_place": lambda a, b: [torch._foreach_maximum_(a, b), a][1],
    "copy_and_zero": lambda a, b: [torch._foreach_copy_(a, b), torch._foreach_zero_(b), a, b][2:],
    "norm": lambda a, b: [torch._foreach_norm(a[:1] + a[2:], order) for order in (1, 2, float("inf"))],
    "unlike_layouts": lambda a, b: torch._foreach_add([a[3], a[0][::2]], [b[3].contiguous(), b[0][:2051]]),
}


@pytest.mark.parametrize("name", FOREACH)
def test_foreach_ops_match_the_cpu(name):
    assert_matches_cpu(FOREACH[name], parameters(), parameters(seed=10))


def test_an_in_place_foreach_op_invalidates_what_autograd_saved(device):
    saved = torch.ones(3, device=device)
    loss = (torch.ones(3, device=device, requires_grad=True) * saved).sum()
    torch._foreach_neg_([saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def train(make_optimizer, weights):
    optimizer = make_optimizer(weights)
    for step in range(3):
        for weight in weights:
            weight.grad = noise(*weight.shape, seed=step).to(weight.device)
        torch.nn.utils.clip_grad_norm_(weights, 20.0)
        optimizer.step()
    return weights


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.Adam, {"amsgrad": True, "maximize": True}),
        (optim.AdamW, {}),
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optim.Adagrad, {"lr_decay": 0.1}),
    ],
    ids=["adam", "adamw", "sgd", "nesterov", "adagrad"],
)
def test_optimizers_follow_the_cpus_plain_loop_whatever_the_gradients_layout(kind, options, fused):
    def run(weights):
        how = {"foreach": False} if weights[0].is_cpu else {"fused": fused}
        return train(lambda weights: kind(weights, lr=0.05, weight_decay=0.1, **options, **how), weights)

    assert_matches_cpu(run, parameters())


@pytest.mark.simulator
@pytest.mark.parametrize(("fused", "most"), [(True, 6), (None, 30)])
def test_a_step_over_a_hundred_parameters_takes_few_launches(device, fused, most):
    weights = [torch.zeros(3, device=device) for _ in range(100)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = optim.AdamW(weights, lr=0.5, weight_decay=0, fused=fused)
    optimizer.step()
    torch.mydev.synchronize()
    before = torch_mydev.sim.counters()["launches"]
    optimizer.step()
    torch.mydev.synchronize()
    assert torch_mydev.sim.counters()["launches"] - before <= most
    torch.testing.assert_close([weight.cpu() for weight in weights], [torch.full((3,), -1.0)] * 100)


def test_a_fused_step_refuses_a_gradient_of_another_shape(device):
    weight, grad = torch.ones(4, device=device), torch.ones(3, device=device)
    options = {"weight_decay": 0, "momentum": 0, "lr": 1, "dampening": 0, "nesterov": False, "maximize": False}
    with pytest.raises(RuntimeError, match=r"'grads' has shape \[3\]"):
        torch._fused_sgd_([weight], [grad], [], is_first_step=True, **options)


@pytest.mark.host_engine
@pytest.mark.parametrize(("options", "fused"), [({}, True), ({"foreach": True}, False), ({"fused": False}, False)])
@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD])
def test_steps_are_fused_on_the_host_unless_told_otherwise(device, kind, options, fused):
    weight = torch.zeros(3, device=device)
    weight.grad = torch.ones_like(weight)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        kind([weight], lr=0.5, **options).step()
    assert (f"aten::_fused_{kind.__name__.lower()}_" in {event.name for event in profile.events()}) == fused
    assert weight.tolist() == pytest.approx([-0.5] * 3) and weight._version > 0


def test_sgd_starts_the_momentum_of_a_parameter_that_gets_its_first_gradient_late():
    def run(early, late):
        optimizer = optim.SGD([early, late], lr=0.1, momentum=0.9, dampening=0.5)
        for weights in ([early], [early, late], [early, late]):
            for weight in weights:
                weight.grad = weight * 2
            optimizer.step()
        return early, late

    assert_matches_cpu(run, noise(5), noise(3))


def test_a_fused_step_refuses_state_that_it_would_ignore(device):
    weight = torch.zeros(3, device=device)
    weight.grad = torch.ones_like(weight)
    options = {"weight_decay": 0, "lr": 1, "dampening": 0, "nesterov": False, "maximize": False, "is_first_step": False}
    with pytest.raises(RuntimeError, match="do not use 'momentum_buffer_list'"):
        torch._fused_sgd_([weight], [weight.grad], [weight.grad.clone()], momentum=0, **options)
    optimizer = optim.Adam([weight], fused=True)
    optimizer.step()
    optimizer.state[weight]["step"] = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="'state_steps' has shape"):
        optimizer.step()
