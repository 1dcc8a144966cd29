"""Runs code when another module is imported, so that supporting a heavy library does not mean importing it."""

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]

_waiting: dict[str, list[Callback]] = {}


def after_import(module_name: str, callback: Callback) -> None:
    """Calls `callback(module)` once: now if the module is imported already, else as soon as its import succeeds."""
    if (module := sys.modules.get(module_name)) is not None:
        callback(module)
        return
    _waiting.setdefault(module_name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _NotifyingLoader(importlib.abc.Loader):
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(name, []):
            callback(sys.modules[name])  # A module may have put another in its place.


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._searches: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        search = (threading.get_ident(), name)
        if name not in _waiting or search in self._searches:
            return None
        # The real search comes by here again.
        self._searches.add(search)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searches.remove(search)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader)
        return spec


_FINDER = _Finder()
