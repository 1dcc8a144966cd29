"""Puts torch.mydev's functions and classes in the places of torch.cuda's."""

import functools
import os
import sys
from types import ModuleType
from typing import Any, NoReturn

import torch

from torch_mydev import device as mydev
from torch_mydev.patches import extend, patch
from torch_mydev.redirect.viewers import caller_sees_cuda, show

# What NVRTC compiles our kernels as.
_CUDA_VERSION = "13.0"
# The oldest that we use. Programs ask in order to learn what its collectives can do.
_NCCL_VERSION = (2, 14, 0)
_PRIVATE_NAMES = ("_exchange_device", "_maybe_exchange_device", "_get_device_index")
# These would call PyTorch's own runtime with no _lazy_init() first.
_REFUSED_NAMES = ("_sleep", "memory_snapshot", "_record_memory_history", "_snapshot", "_dump_snapshot")
_CHANGING_NAMES = ("_initialized", "default_generators")


def register() -> None:
    feature = "torch.cuda's functions under the redirect"
    extend("torch.cuda", feature=feature)(_replace_names)
    extend("torch.version:cuda", feature=feature)(_give_a_version)
    patch("torch.cuda.nccl:version", feature=feature)(lambda original: _NCCL_VERSION)
    show("torch.backends.cuda:is_built", lambda _: True, feature=feature)


def _replace_names(cuda: ModuleType) -> None:
    topics = (mydev.devices, mydev.graphed_callables, mydev.graphs, mydev.memory, mydev.random, mydev.streams)
    ours = {name: getattr(topic, name) for topic in topics for name in topic.__all__}
    ours |= {name: getattr(mydev, name) for name in _PRIVATE_NAMES}
    ours |= {function.__name__: function for function in (_lazy_init, device_count, get_arch_list, is_available)}
    ours |= {name: functools.partial(_refuse, f"torch.cuda.{name}") for name in _REFUSED_NAMES}
    for module in (cuda, cuda._utils, cuda.graphs, cuda.memory, cuda.random, cuda.streams):
        vars(module).update({name: ours[name] for name in ours.keys() & vars(module)})
    vars(cuda.nvtx).update({name: getattr(mydev.nvtx, name) for name in mydev.nvtx.__all__})
    torch._C._cuda_isInBadFork = mydev._is_in_bad_fork  # type: ignore[attr-defined]

    look_further = vars(cuda).get("__getattr__")

    def look_up(name: str) -> Any:
        if name in _CHANGING_NAMES:
            return getattr(mydev, name)
        if look_further:
            return look_further(name)
        raise AttributeError(f"module 'torch.cuda' has no attribute '{name}'")

    vars(cuda)["__getattr__"] = look_up
    for name in _CHANGING_NAMES:
        delattr(cuda, name)


def _give_a_version(version: Any) -> None:
    version.cuda = version.cuda or _CUDA_VERSION


# To PyTorch itself there is no CUDA, so it treats the device just as it does without the redirect.
def is_available() -> bool:
    return caller_sees_cuda() and not _hides_all() and mydev.is_available()


def device_count() -> int:
    return 0 if _hides_all() else mydev.device_count()


def _hides_all() -> bool:
    """People ask for that, so it needs no warning."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") and not mydev.is_initialized()


def get_arch_list() -> list[str]:
    return sorted({"sm_{}{}".format(*mydev.get_device_capability(index)) for index in range(mydev.device_count())})


def _refuse(function: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f'{function}() needs PyTorch\'s own CUDA runtime, which is not used while "cuda" is redirected to mydev. '
        "docs/moving-from-cuda.md lists what to use instead."
    )


def _lazy_init() -> NoReturn:
    """PyTorch calls this before it uses its own CUDA runtime."""
    caller = sys._getframe(1)
    if str(caller.f_globals.get("__name__")).startswith("torch.cuda"):
        _refuse(f"{caller.f_globals['__name__']}.{caller.f_code.co_name}")
    raise RuntimeError(
        'This needs PyTorch\'s own CUDA runtime, which is not used while "cuda" is redirected to mydev. If a '
        "torch.device('cuda') was made before redirect_cuda(), call that earlier, or start with "
        "`python -m torch_mydev run`."
    )
