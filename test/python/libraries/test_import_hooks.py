import importlib
import importlib.machinery
import sys

import pytest
from torch_mydev._import_hooks import after_import


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The file of a module that nothing has imported."""
    path = tmp_path / f"library_{tmp_path.name}.py"
    path.write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop(path.stem, None)


def test_a_callback_runs_once_when_the_module_is_complete(library):
    seen = []
    after_import(library.stem, lambda module: seen.append(module.value))
    assert seen == []
    importlib.reload(importlib.import_module(library.stem))
    assert seen == [7]


def test_a_callback_for_an_imported_module_runs_at_once():
    seen = []
    after_import("sys", seen.append)
    assert seen == [sys]


def test_a_watched_module_keeps_its_own_loader(library):
    after_import(library.stem, lambda module: None)
    assert type(importlib.import_module(library.stem).__loader__) is importlib.machinery.SourceFileLoader


def test_a_callback_outlasts_a_failed_import(library):
    seen = []
    after_import(library.stem, lambda module: seen.append(module.value))
    library.write_text("raise ImportError('not yet')")
    with pytest.raises(ImportError, match="not yet"):
        importlib.import_module(library.stem)
    library.write_text("value = 8")
    importlib.import_module(library.stem)
    assert seen == [8]
