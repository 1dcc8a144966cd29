"""Seeds and states of the devices' default generators."""

import secrets
from collections.abc import Iterable

import torch

from torch_mydev import _C
from torch_mydev.device._utils import DeviceLike, _get_device_index, ordinal
from torch_mydev.device.devices import device_count

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator() -> torch.Generator:
    return _C.default_generator(ordinal(None))


def _generator_at_rest(device: DeviceLike) -> torch.Generator:
    """It does not start the engine: fork_rng() saves the states of all devices, in any program."""
    has_index = device is not None and (isinstance(device, int) or torch.device(device) != torch.device("mydev"))
    return _C.default_generator(_get_device_index(device) if has_index else -1)


def get_rng_state(device: DeviceLike = "mydev") -> torch.Tensor:
    """The seed and the offset, in the 16 bytes that torch.cuda uses."""
    return _generator_at_rest(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    """Each device's state."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "mydev") -> None:
    """Restores what `get_rng_state()` returned, here or in torch.cuda."""
    with torch._C._DisableFuncTorch():
        _generator_at_rest(device).set_state(new_state.contiguous())


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Restores what `get_rng_state_all()` returned."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seeds the current device."""
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seeds every device. torch.manual_seed() calls this, so it does not start the engine."""
    _C.seed_all_devices(int(seed) % 2**64)


def seed() -> None:
    """Gives the current device a random seed."""
    _generator().seed()


def seed_all() -> None:
    """Gives all devices one random seed."""
    manual_seed_all(secrets.randbits(64))


def initial_seed() -> int:
    """The current device's seed."""
    return _generator().initial_seed()
