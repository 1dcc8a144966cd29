"""bitsandbytes' 8-bit optimizers, against its own CPU kernel."""

import copy
import functools

import bitsandbytes as bnb
import pytest
import torch
from cpu_reference import noise
from torch import nn

OPTIMIZERS = {
    "adamw": bnb.optim.AdamW8bit,
    "ademamix": bnb.optim.AdEMAMix8bit,
    "momentum": functools.partial(bnb.optim.SGD8bit, momentum=0.9),
    "lion": bnb.optim.Lion8bit,
    "rmsprop": bnb.optim.RMSprop8bit,
    "adagrad": bnb.optim.Adagrad8bit,
}


def step(name, weight, state, seed):
    weight = nn.Parameter(weight.clone())
    optimizer = OPTIMIZERS[name]([weight], lr=0.1, weight_decay=0.1)
    optimizer.state[weight] = {
        key: value.to(weight.device) if torch.is_tensor(value) else value for key, value in state
    }
    weight.grad = noise(*weight.shape, dtype=weight.dtype, seed=seed).to(weight.device)
    optimizer.step()
    return weight.detach(), optimizer.state[weight]


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, torch.float32) for name in OPTIMIZERS), ("adamw", torch.bfloat16)]
)
def test_each_step_matches_the_cpu(device, name, dtype):
    weight, state = noise(65, 65, dtype=dtype), {}
    for seed in 1, 2:
        actual, actual_state = step(name, weight.to(device), copy.deepcopy(state).items(), seed)
        weight, state = step(name, weight, state.items(), seed)
        torch.testing.assert_close(actual.cpu(), weight)
        assert state["state1"].dtype == torch.uint8
        for key in state.keys() & {"absmax1", "absmax2"}:
            torch.testing.assert_close(actual_state[key].cpu(), state[key])
        # The CPU finds a code through a table of 65,536 cells, so near a boundary it may take the other neighbour.
        for number in {"1", "2"} & {key[-1] for key in state if key.startswith("state")}:
            codebook = state[f"qmap{number}"]
            ours, theirs = (each[f"state{number}"].cpu().long() for each in (actual_state, state))
            assert (((ours - theirs).abs() <= 1) | ((codebook[ours] - codebook[theirs]).abs() <= 2**-14)).all()


@pytest.mark.cuda_engine
def test_a_state_takes_the_nearest_code(device):
    state = step("adamw", noise(16, 256).to(device), [], 1)[1]
    for number in 1, 2:
        exact, codebook = noise(16, 256, seed=1).double() ** number, state[f"qmap{number}"].cpu().double()
        distances = ((exact / exact.abs().amax(1, keepdim=True))[..., None] - codebook).abs()
        chosen = distances.gather(2, state[f"state{number}"].cpu().long()[..., None])[..., 0]
        torch.testing.assert_close(chosen, distances.amin(2), rtol=0, atol=1e-6)


@pytest.mark.cuda_engine
@pytest.mark.parametrize("key", ["state1", "state2", "absmax1", "qmap2"])
def test_a_state_of_the_wrong_size_is_named(device, key):
    weight, state = step("adamw", noise(64, 64).to(device), [], 1)
    with pytest.raises(RuntimeError, match=f"'{key}' must be a contiguous"):
        step("adamw", weight, {**state, key: state[key][1:]}.items(), 2)
