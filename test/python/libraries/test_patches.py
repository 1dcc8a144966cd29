"""The registry of patches, on a library made up for the purpose."""

import importlib
import sys

import pytest
from torch_mydev import patches

SOURCE = """
import functools

def scale(value, factor=2): return value * factor

class Box:
    def method(self, value): return value
    @staticmethod
    def static(value): return value
    @classmethod
    def named(cls): return cls.__name__
    @property
    def plain(self): return 1
    @functools.cached_property
    def cached(self): return 1
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "made_up.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(patches, "REGISTRY", [])
    yield lambda: importlib.import_module("made_up")
    del sys.modules["made_up"]


def test_a_patch_waits_for_its_module(load):
    patches.patch("made_up:scale", feature="negation")(lambda original, value, factor=2: -original(value, factor))
    assert "made_up" not in sys.modules
    assert load().scale(3, factor=4) == -12
    assert patches.REGISTRY[0].is_applied


def test_each_kind_of_member_stays_that_kind(load):
    box = load().Box()
    for name in ("method", "static", "named", "plain", "cached"):
        patches.patch(f"made_up:Box.{name}", feature=name)(lambda original, *args: original(*args) * 2)
    assert [box.method(1), box.static(1), box.named(), box.plain, box.cached] == [2, 2, "BoxBox", 2, 2]


@pytest.mark.parametrize(
    ("name", "replacement", "reason"),
    [
        ("gone", lambda original: 0, "does not exist"),
        ("Gone.method", lambda original: 0, "does not exist"),
        ("scale", lambda original, factor, value: 0, "takes (value, factor=2)"),
        ("scale", lambda original, value: 0, "takes (value, factor=2)"),
        ("scale", lambda original, *args, offset, **kwargs: 0, "takes (value, factor=2)"),
    ],
)
def test_a_moved_target_turns_off_one_feature_and_says_so(load, caplog, name, replacement, reason):
    patches.patch(f"made_up:{name}", feature="zeroing")(replacement)
    patches.patch("made_up:Box.static", feature="negation")(lambda original, renamed, /: -original(renamed))
    library = load()
    assert (library.scale(3), library.Box.static(3)) == (6, -3)
    assert f"turned off zeroing: in this release of made_up, made_up:{name} {reason}" in caplog.text
