"""Writes docs/python.md from the docstrings, and the table of patches in docs/importing.md from their registry."""

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_mydev import patches

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/generate_docs.py writes the rest of this page. -->"

_DEVICE = "torch_mydev.device"
SECTIONS = {
    "`torch.mydev`": _DEVICE,
    "`torch.mydev`: devices": f"{_DEVICE}.devices",
    "`torch.mydev`: streams and events": f"{_DEVICE}.streams",
    "`torch.mydev`: memory": f"{_DEVICE}.memory",
    "`torch.mydev`: random numbers": f"{_DEVICE}.random",
    "`torch.mydev`: graphs": f"{_DEVICE}.graphs",
    "`torch.mydev`: graphed callables": f"{_DEVICE}.graphed_callables",
    "`torch.mydev.amp`": f"{_DEVICE}.amp",
    "`torch.mydev.nvtx`": f"{_DEVICE}.nvtx",
    **{
        f"`{name}`": name
        for name in (f"torch_mydev{part}" for part in ("", ".kernels", ".interop", ".distribute", ".compile", ".sim"))
    },
}


def summary(name: str, item: Any) -> str:
    """The docstring's first paragraph."""
    # Dataclasses and named tuples make up one that only repeats their signature.
    if not item.__doc__ or item.__doc__.startswith(f"{name}("):
        raise ValueError(f"{name} is public, but has no docstring.")
    return " ".join(inspect.cleandoc(item.__doc__).partition("\n\n")[0].split())


def signature(item: Any) -> str:
    parameters = [each for each in inspect.signature(item).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def describe(name: str, item: Any, indent: str = "") -> Iterator[str]:
    own_name = item.fget.__name__ if isinstance(item, property) else getattr(item, "__name__", name)
    if own_name != name:
        text = f"`{name}`: Another name for `{own_name}`."
    else:
        text = f"`{name}{'' if isinstance(item, property) else signature(item)}`: {summary(name, item)}"
    yield textwrap.fill(
        text, 120, initial_indent=f"{indent}- ", subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )
    if inspect.isclass(item) and own_name == name:
        for member, value in vars(item).items():
            is_code = inspect.isfunction(value) or isinstance(value, property | staticmethod | classmethod)
            if is_code and (member == "__call__" or not member.startswith("_")):
                yield from describe(member, getattr(item, member), "  ")


def section(title: str, module: Any) -> Iterator[str]:
    yield f"\n## {title}\n\n{inspect.getdoc(module)}"
    items = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
    if entries := [line for name, item in items.items() if callable(item) for line in describe(name, item)]:
        yield "\n" + "\n".join(entries)


def reference() -> Iterator[str]:
    for title, name in SECTIONS.items():
        yield from section(title, importlib.import_module(name))


def patch_table() -> Iterator[str]:
    importlib.import_module("torch._inductor.compile_fx")  # Its patches enter the registry only now.
    features: dict[tuple[bool, str], list[patches.Patch]] = {}
    for entry in sorted(patches.REGISTRY, key=lambda entry: entry.target):
        features.setdefault((entry.library != "torch", entry.feature), []).append(entry)
    yield "\n| Library | Feature | Targets |\n|---|---|---|"
    for (_, feature), entries in sorted(features.items(), key=lambda row: (row[0][0], row[1][0].target)):
        libraries = ", ".join(dict.fromkeys(entry.library for entry in entries))
        targets = ", ".join(dict.fromkeys(f"`{short_name(entry)}`" for entry in entries))
        yield f"| {libraries} | {feature} | {targets} |"


def short_name(entry: patches.Patch) -> str:
    if "." in entry.name or not entry.name:
        return entry.name or entry.module
    return ".".join([*entry.module.split(".")[-2:], entry.name])


PAGES = {"python.md": reference, "importing.md": patch_table}


def render(page: str) -> str:
    written_by_hand = (DOCS / page).read_text().partition(MARK)[0]
    return "\n".join([written_by_hand + MARK, *PAGES[page]()]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(render(page))
