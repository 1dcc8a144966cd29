"""The one registry of changes to PyTorch and other libraries, for where they name devices and have no hook.

    @patch("library.module:Class.method", feature="resuming with the device's random state")
    def _(original, self, path, *args, **kwargs): ...

The replacement gets the original first. Its other parameters are the signature that it expects of the target: they must
have the target's names, unless they are positional-only. It passes on whatever is not about mydev.
"""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch

from torch_mydev._import_hooks import after_import

Function = Callable[..., Any]
_Replacement = TypeVar("_Replacement", bound=Function)

# Not `warnings`: under `-W error`, one would break the import of the patched library.
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Patch:
    target: str
    feature: str
    replacement: Function
    is_applied: bool = False
    problem: str | None = None


REGISTRY: list[Patch] = []


def patch(target: str, *, feature: str) -> Callable[[_Replacement], _Replacement]:
    """Wraps "module:name", a function, method, property or class, now or as soon as the module is imported.

    If the target is gone or has another signature, it is left alone, and a message says that `feature` is off.
    """

    def register(replacement: _Replacement) -> _Replacement:
        entry = Patch(target, feature, replacement)
        REGISTRY.append(entry)
        after_import(target.partition(":")[0], functools.partial(_apply, entry))
        return replacement

    return register


def _apply(entry: Patch, module: ModuleType) -> None:
    *path, name = entry.target.partition(":")[2].split(".")
    try:
        owner = functools.reduce(getattr, path, module)
        existing = inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)
    except AttributeError:
        _disable(entry, "does not exist")
        return
    original = _function_of(existing)
    if not _fits(entry.replacement, original):
        _disable(entry, f"takes {inspect.signature(original)}")
        return

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return entry.replacement(original, *args, **kwargs)

    _skip_own_frame(patched)
    _skip_own_frame(entry.replacement)
    if isinstance(existing, type):
        setattr(owner, name, _stand_in(existing, patched))
    elif isinstance(existing, functools.cached_property):
        existing.func = patched
    elif isinstance(existing, property):
        setattr(owner, name, existing.getter(patched))
    else:
        setattr(owner, name, type(existing)(patched) if isinstance(existing, staticmethod | classmethod) else patched)
    entry.is_applied = True


def _skip_own_frame(function: Function) -> None:
    """Dynamo would compile it when code that it leaves alone calls it. It can still be inlined in a traced caller."""
    frames: Any = torch._C._dynamo.eval_frame  # type: ignore[attr-defined]
    if inspect.isfunction(function):
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)


def _stand_in(original: type, construct: Function) -> type:
    """For a class whose constructor cannot be replaced. It still serves in annotations and in isinstance()."""

    class StandIn(type):
        __call__ = staticmethod(construct)
        __signature__ = property(lambda cls: inspect.signature(original))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return StandIn(original.__name__, (), {"__doc__": original.__doc__, "__module__": original.__module__})


def _function_of(attribute: Any) -> Any:
    if isinstance(attribute, functools.cached_property):
        return attribute.func
    if isinstance(attribute, property):
        return attribute.fget
    return attribute.__func__ if isinstance(attribute, staticmethod | classmethod) else attribute


def _fits(replacement: Function, original: Function) -> bool:
    try:
        actual = inspect.signature(original).parameters
    except ValueError:  # Compiled functions declare none.
        return True
    expected = list(inspect.signature(replacement).parameters.values())[1:]
    named = [item for item in expected if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    for position, item in enumerate(named):
        found = list(actual)[position] if position < len(actual) else None
        if item.kind == item.KEYWORD_ONLY:
            is_there = item.name in actual
        else:
            is_there = found is not None and (item.kind == item.POSITIONAL_ONLY or found == item.name)
        if not is_there:
            return False
    return len(named) < len(expected) or len(named) == len(actual)


def _disable(entry: Patch, reason: str) -> None:
    library = entry.target.partition(":")[0].partition(".")[0]
    entry.problem = (
        f"torch_mydev has turned off {entry.feature}: in this release of {library}, {entry.target} {reason}. "
        f"Upgrade torch_mydev, or install a release of {library} that its manual names."
    )
    _log.warning(entry.problem)
