"""The package's folders depend on each other one way."""

import ast
import graphlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.host_engine

SOURCE = Path(__file__).parents[3] / "python"
FOLDERS = {".".join(path.parent.relative_to(SOURCE).parts): path.parent for path in SOURCE.rglob("__init__.py")}


def imported_names(folder):
    for node in (node for path in folder.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_subpackages_import_each_other_one_way():
    def owner(name):
        return max((each for each in FOLDERS if f"{name}.".startswith(f"{each}.")), key=len, default=None)

    subpackages = {name for name in FOLDERS if "." in name}
    uses = {name: set(map(owner, imported_names(FOLDERS[name]))) & subpackages - {name} for name in subpackages}
    assert "torch_mydev.device" in uses["torch_mydev.compile"]
    graphlib.TopologicalSorter(uses).prepare()  # It raises for a cycle, and names it.
