"""The pages that scripts/generate_docs.py writes are complete and up to date."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import torch
import torch_mydev

from scripts import generate_docs

pytestmark = pytest.mark.host_engine


@pytest.mark.parametrize("page", generate_docs.PAGES)
def test_a_generated_page_is_up_to_date(page):
    assert (generate_docs.DOCS / page).read_text() == generate_docs.render(page), "Run scripts/generate_docs.py."


def test_the_reference_has_every_public_name():
    def is_listed(name, item):
        return re.search(rf"`(torch\.mydev\.|torch_mydev\.)?{name}[`(]", page) or inspect.ismodule(item)

    page = (generate_docs.DOCS / "python.md").read_text()
    public = {name: getattr(torch_mydev, name) for name in torch_mydev.__all__} | vars(torch.mydev)
    assert [name for name, item in public.items() if name[0] != "_" and not is_listed(name, item)] == []
    modules = {
        path.stem
        for path in Path(torch_mydev.__file__).parent.glob("[a-z]*")
        if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert {name for name in modules if f"torch_mydev.{name}" not in generate_docs.SECTIONS.values()} == {
        "libraries",
        "patches",
        "redirect",
        "triton",
    }


def test_a_name_without_a_docstring_is_refused():
    class Documented:
        """Its method is not."""

        def method(self):
            pass

    @dataclasses.dataclass
    class Record:
        field: int

    for item, culprit in (Documented, "method"), (Record, "Record"):
        with pytest.raises(ValueError, match=f"{culprit} is public, but has no docstring"):
            list(generate_docs.describe(item.__name__, item))
