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
    sys.modules.pop("made_up", None)


def test_a_patch_waits_for_its_module(load):
    patches.patch("made_up:scale", feature="negation")(lambda original, value, factor=2: -original(value, factor))
    assert "made_up" not in sys.modules
    assert load().scale(3, factor=4) == -12
    assert patches.REGISTRY[0].state == "applied"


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


def test_the_patches_of_one_feature_fall_together(load, caplog):
    def negate(name):
        patches.patch(f"made_up:{name}", feature="negation")(lambda original, *args: -original(*args))

    library = load()
    for name in ("scale", "gone", "Box.static"):
        negate(name)
    assert (library.scale(3), library.Box.static(3)) == (6, 3)
    assert {(entry.state, entry.problem) for entry in patches.REGISTRY} == {("off", "made_up:gone does not exist")}
    assert len(caplog.records) == 1


def test_a_patch_is_off_without_the_other_names_that_it_needs(load, caplog):
    patches.patch("made_up:scale", feature="zeroing", needs=["Box.plain", "Box.gone"])(lambda original, *args: 0)
    assert load().scale(3) == 6
    assert "made_up:Box.gone does not exist" in caplog.text


def test_an_optional_target_may_be_absent(load, caplog):
    patches.patch("made_up:gone", feature="zeroing", is_optional=True)(lambda original: 0)
    patches.patch("made_up:scale", feature="zeroing")(lambda original, *args: 0)
    assert load().scale(3) == 0
    assert [entry.state for entry in patches.REGISTRY] == ["not needed", "applied"] and not caplog.records


def test_an_extension_that_raises_leaves_the_import_and_the_others_alone(load, caplog):
    patches.extend("made_up:Box", feature="lids")(lambda module: module.Box.lids.append("ours"))
    patches.extend("made_up", feature="labels")(lambda module: setattr(module, "label", "ours"))
    assert load().label == "ours"
    assert [entry.state for entry in patches.REGISTRY] == ["off", "applied"]
    assert "turned off lids: in this release of made_up, changing made_up:Box raises AttributeError" in caplog.text


def test_importing_the_targets_tells_a_module_that_is_gone_from_a_library_that_is_not_installed(load):
    for module in ("made_up", "made_up.gone", "not_installed"):
        patches.patch(f"{module}:scale", feature=module)(lambda original, *args: 0)
    patches.import_targets(patches.REGISTRY)
    assert [entry.state for entry in patches.REGISTRY] == ["applied", "off", "waiting"]
