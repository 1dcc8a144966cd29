"""What the build says about the installed PyTorch's release."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture
def note_for(tmp_path, monkeypatch):
    def note(version):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch" / "__init__.py").touch()
        (tmp_path / "torch" / "version.py").write_text(f"__version__ = {version!r}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setattr("setuptools.setup", lambda **options: None)
        return runpy.run_path(str(Path(__file__).parents[3] / "setup.py"))["RELEASE_NOTE"]

    return note


def test_a_tested_release_needs_no_note(note_for):
    assert note_for("2.16.1+cpu") == ""


def test_a_newer_release_is_tried_and_the_tested_ones_are_named(note_for):
    assert "tested with PyTorch 2.11 to 2.16, and tries 3.0.0.dev1" in note_for("3.0.0.dev1")


def test_an_older_release_is_refused(note_for):
    with pytest.raises(SystemExit, match="pip install --upgrade torch"):
        note_for("2.9.1")
