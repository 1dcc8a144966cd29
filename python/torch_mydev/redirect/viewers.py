"""Which code sees the device as "cuda". It is the program and its libraries; PyTorch itself goes on seeing mydev."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_mydev.patches import Function, patch, skip_own_frame

# These packages have a way for mydev, and for "cuda" would run CUDA code of their own.
_SEE_MYDEV = ("torch", "torch_mydev", "functorch", "bitsandbytes", "torchao", "triton")
# The parts of PyTorch that only speak for the program.
_SEE_CUDA = ("torch._export.serde", "torch._tensor_str", "torch.distributed.run", "torch.nn.utils.rnn", "torch.testing")
# Where Dynamo works out what the code that it traces would get.
_SEE_AS_TRACED = tuple(
    f"torch._dynamo.variables.{name}"
    for name in (
        "base",
        "builtin",
        "constant",
        "descriptors",
        "functions",
        "misc",
        "object_protocol",
        "tensor",
        "torch",
    )
)
_OWN_FRAMES = ("torch_mydev.patches", "torch_mydev.redirect")


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


class _Viewers(dict[str, bool]):
    """By a module's name, whether it sees "cuda". The getters in C++ look here."""

    def __missing__(self, module: str) -> bool:
        if _is_within(module, _SEE_AS_TRACED):
            traced = _traced_module()
            return traced is not None and not _is_within(traced, _SEE_AS_TRACED) and self[traced]
        self[module] = _is_within(module, _SEE_CUDA) or not _is_within(module, _SEE_MYDEV)
        return self[module]


VIEWERS = _Viewers()
skip_own_frame(_Viewers.__missing__, with_callees=True)


def _traced_module() -> str | None:
    root = getattr(getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None), "current_tx", None)
    frame = root and root.output.current_tx
    while frame and str(frame.f_globals.get("__name__")).startswith(_OWN_FRAMES):
        frame = getattr(frame, "parent", None)
    return frame and str(frame.f_globals.get("__name__"))


def caller_sees_cuda() -> bool:
    """For a replacement of one of PyTorch's functions: whether the code that called that sees "cuda"."""
    frame: Any = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_OWN_FRAMES):
        frame = frame.f_back
    return VIEWERS[str(frame.f_globals.get("__name__"))]


skip_own_frame(caller_sees_cuda, with_callees=True)
# As torch.compiler.assume_constant_result(), which would import Dynamo.
caller_sees_cuda._dynamo_marked_constant = True  # type: ignore[attr-defined]


def register() -> None:
    patch("torch._guards:Guard.create", feature="torch.compile under the redirect")(_guard_the_device)


def _guard_the_device(original: Function, self: Any, builder: Any) -> Any:
    """A guard on `type` or `is_cuda` would hold or fail by whose code calls the compiled function."""
    source = self.originating_source
    member = getattr(source, "member", None)
    if member in ("type", "is_cuda"):
        owner = builder.get(source.base)
        if isinstance(owner, torch.device if member == "type" else torch.Tensor):
            device = source.base if member == "type" else type(source)(source.base, "device")
            return original(device.make_guard(type(builder).EQUALS_MATCH), builder)
    return original(self, builder)


def show(target: str, convert: Callable[[Any], Any], *, feature: str) -> None:
    """Converts a function's result for the callers that see "cuda"."""

    @patch(target, feature=feature)
    def _(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        return convert(result) if caller_sees_cuda() else result
