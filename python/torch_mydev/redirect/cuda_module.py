"""Puts torch.mydev's functions and classes in the places of torch.cuda's."""

import dataclasses
import sys
from types import ModuleType
from typing import Any, NoReturn

from torch_mydev import device as mydev
from torch_mydev.device._utils import DeviceLike
from torch_mydev.patches import extend
from torch_mydev.redirect.viewers import caller_sees_cuda, show

# What NVRTC compiles our kernels as.
_CUDA_VERSION = "13.0"
# The host engine has none. This one says that bfloat16 and tf32 work, and that nothing newer does.
_HOST_CAPABILITY = {"major": 8, "minor": 0}
_PRIVATE_NAMES = ("_exchange_device", "_maybe_exchange_device", "_get_device_index")
_CHANGING_NAMES = ("_initialized", "default_generators")


def register() -> None:
    feature = "torch.cuda's functions under the redirect"
    extend("torch.cuda", feature=feature)(_replace_names)
    extend("torch.version:cuda", feature=feature)(_give_a_version)
    show("torch.backends.cuda:is_built", lambda _: True, feature=feature)


def _replace_names(cuda: ModuleType) -> None:
    topics = (mydev.devices, mydev.graphed_callables, mydev.graphs, mydev.memory, mydev.random, mydev.streams)
    ours = {name: getattr(topic, name) for topic in topics for name in topic.__all__}
    ours |= {name: getattr(mydev, name) for name in _PRIVATE_NAMES}
    ours |= {function.__name__: function for function in _DIFFERENT}
    for module in (cuda, cuda._utils, cuda.graphs, cuda.memory, cuda.random, cuda.streams):
        vars(module).update({name: ours[name] for name in ours.keys() & vars(module)})
    vars(cuda.nvtx).update({name: getattr(mydev.nvtx, name) for name in mydev.nvtx.__all__})

    def look_up(name: str) -> Any:
        if name in _CHANGING_NAMES:
            return getattr(mydev, name)
        raise AttributeError(f"module 'torch.cuda' has no attribute '{name}'")

    vars(cuda).setdefault("__getattr__", look_up)
    for name in _CHANGING_NAMES:
        delattr(cuda, name)


def _give_a_version(version: Any) -> None:
    version.cuda = version.cuda or _CUDA_VERSION


# To PyTorch itself there is no CUDA, so it treats the device just as it does without the redirect.
def is_available() -> bool:
    return caller_sees_cuda() and mydev.is_available()


def get_device_properties(device: DeviceLike = None) -> mydev.devices.DeviceProperties:
    properties = mydev.get_device_properties(device)
    return properties if properties.major else dataclasses.replace(properties, **_HOST_CAPABILITY)  # type: ignore[arg-type]


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def get_arch_list() -> list[str]:
    return sorted({"sm_{}{}".format(*get_device_capability(index)) for index in range(mydev.device_count())})


def is_tf32_supported() -> bool:
    return get_device_capability() >= (8, 0)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return including_emulation or is_tf32_supported()


def _lazy_init() -> NoReturn:
    """PyTorch calls this before it uses its own CUDA runtime."""
    caller = sys._getframe(1)
    if str(caller.f_globals.get("__name__")).startswith("torch.cuda"):
        raise NotImplementedError(
            f"{caller.f_globals['__name__']}.{caller.f_code.co_name}() needs PyTorch's own CUDA runtime, which is not "
            'used while "cuda" is redirected to mydev. docs/moving-from-cuda.md lists what to use instead.'
        )
    raise RuntimeError(
        'This needs PyTorch\'s own CUDA runtime, which is not used while "cuda" is redirected to mydev. If a '
        "torch.device('cuda') was made before redirect_cuda(), call that earlier, or start with "
        "`python -m torch_mydev run`."
    )


_DIFFERENT = (
    _lazy_init,
    get_arch_list,
    get_device_capability,
    get_device_properties,
    is_available,
    is_bf16_supported,
    is_tf32_supported,
)
