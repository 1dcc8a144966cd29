"""The one registry of changes to PyTorch and other libraries. docs/importing.md lists them.

    @patch("library.module:Class.method", feature="resuming with the device's random state")
    def _(original, self, path, *args, **kwargs): ...

The replacement gets the original first. Its other parameters are the signature that it expects of the target: they must
have the target's names, unless they are positional-only. It passes on whatever is not about mydev.

A library's patches with one `feature` stand or fall together, since half of a feature could give wrong results.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import logging
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import torch

from torch_mydev._import_hooks import Callback, after_import

Function = Callable[..., Any]
_Replacement = TypeVar("_Replacement", bound=Function)

# Not `warnings`: under `-W error`, one would break the import of the patched library.
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Patch:
    target: str
    feature: str
    is_optional: bool = False
    state: str = "waiting"  # For its module. Then "applied", "not needed" or "off".
    problem: str | None = None

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def name(self) -> str:
        return self.target.partition(":")[2]

    @property
    def library(self) -> str:
        return self.module.partition(".")[0]


REGISTRY: list[Patch] = []


class _Moved(Exception):
    """A target is not what its patch expects."""


def patch(
    target: str, *, feature: str, needs: Sequence[str] = (), is_optional: bool = False
) -> Callable[[_Replacement], _Replacement]:
    """Wraps "module:name", a function, method, property or class, now or as soon as the module is imported.

    If the target has another signature, or it or one of the module's names in `needs` is gone, a message says that
    `feature` is off. An optional target may be absent.
    """

    def register(replacement: _Replacement) -> _Replacement:
        entry = Patch(target, feature, is_optional)
        _add(entry, needs, lambda module: _wrap(entry, module, replacement))
        return replacement

    return register


def extend(target: str, *, feature: str) -> Callable[[Callback], None]:
    """For adding to a library's own tables: calls the function with the module of "module:name" or "module", now or as
    soon as that is imported. If the name is gone or the function raises, a message says that `feature` is off.

    It cannot be undone, so it comes after any patch of the same feature that it depends on.
    """
    return lambda change: _add(Patch(target, feature), (), change)


def import_targets(entries: Sequence[Patch]) -> None:
    """Settles the patches of installed libraries. Only this notices a module that is gone: nothing else imports it."""
    for entry in entries:
        if entry.state == "waiting" and importlib.util.find_spec(entry.library):
            try:
                importlib.import_module(entry.module)
            except Exception as error:
                _give_up(entry, f"{entry.module} cannot be imported ({error})", is_absent=True)


def _add(entry: Patch, needs: Sequence[str], change: Callback) -> None:
    def apply(module: ModuleType) -> None:
        if entry.state == "off":
            return
        missing = [name for name in (entry.name, *needs) if name and not _exists(module, name)]
        if missing:
            _give_up(entry, f"{entry.module}:{missing[0]} does not exist", is_absent=True)
            return
        try:
            change(module)
            entry.state = "applied"
        except _Moved as error:
            _give_up(entry, f"{entry.target} {error}")
        except Exception as error:  # It would come out of the library's own import.
            _give_up(entry, f"changing {entry.target} raises {error!r}")

    if problem := next((other.problem for other in _same_feature(entry) if other.problem), None):
        entry.state, entry.problem = "off", problem
    REGISTRY.append(entry)
    after_import(entry.module, apply)


def _exists(module: ModuleType, name: str) -> bool:
    try:
        operator.attrgetter(name)(module)
    except Exception:  # A lazy module may raise anything.
        return False
    return True


def _same_feature(entry: Patch) -> list[Patch]:
    return [other for other in REGISTRY if other.feature == entry.feature and other.library == entry.library]


def _give_up(entry: Patch, problem: str, *, is_absent: bool = False) -> None:
    if is_absent and entry.is_optional:
        entry.state = "not needed"
        return
    for other in _same_feature(entry):
        other.state, other.problem = "off", problem
    _log.warning(
        f"torch_mydev has turned off {entry.feature}: in this release of {entry.library}, {problem}. "
        f"Upgrade torch_mydev, or install a release of {entry.library} that its manual names."
    )


def _wrap(entry: Patch, module: ModuleType, replacement: Function) -> None:
    *path, name = entry.name.split(".")
    owner = functools.reduce(getattr, path, module)
    existing = inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)
    original = _function_of(existing)
    if not _fits(replacement, original):
        raise _Moved(f"takes {inspect.signature(original)}")

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if entry.problem else replacement(original, *args, **kwargs)

    skip_own_frame(patched)
    skip_own_frame(replacement)
    if isinstance(existing, type):
        setattr(owner, name, _stand_in(existing, patched))
    elif isinstance(existing, functools.cached_property):
        existing.func = patched
    elif isinstance(existing, property):
        setattr(owner, name, existing.getter(patched))
    else:
        setattr(owner, name, type(existing)(patched) if isinstance(existing, staticmethod | classmethod) else patched)


def skip_own_frame(function: Function, *, with_callees: bool = False) -> None:
    """Dynamo would compile it when code that it leaves alone calls it. It can still be inlined in a traced caller."""
    # What is no plain function has no code. And a release without this call costs only a needless compilation.
    with contextlib.suppress(AttributeError, TypeError):
        frames: Any = torch._C._dynamo.eval_frame  # type: ignore[attr-defined]
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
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
