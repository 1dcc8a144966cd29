"""Holds the tree to its map in docs/architecture.md: small folders, and includes that point one way."""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

MAX_MODULES = 30
CPP = {".h", ".cc", ".cpp", ".cu", ".cuh"}
# A layer includes only itself and those in earlier groups.
LAYERS = [
    ["csrc/core", "csrc/sim", "torch_ext/aten"],
    ["csrc/runtime"],
    ["csrc/cuda", "csrc/host"],
    ["csrc"],
    ["torch_ext/bridge"],
    ["torch_ext/device"],
    ["torch_ext/dispatch"],
    ["torch_ext/common"],
    ["torch_ext/compile", "torch_ext/cuda", "torch_ext/host", "torch_ext/distributed"],
    ["torch_ext", "torch_ext/bindings"],
]
HEIGHT = {layer: height for height, group in enumerate(LAYERS) for layer in group}


def layer_of(folder: PurePath) -> str:
    return "/".join(folder.parts[:2])


def crowded_folders(files: list[PurePath]) -> Iterator[str]:
    modules = defaultdict(set)
    for file in files:
        if file.suffix in {*CPP, ".py"}:
            modules[file.parent].add(file.stem)
    for folder, names in modules.items():
        if len(names) > MAX_MODULES:
            yield f"{folder} holds {len(names)} modules. Split it, so that no folder has over {MAX_MODULES}."


def bad_includes(root: Path, files: list[PurePath]) -> Iterator[str]:
    needs = defaultdict(set)
    for file in files:
        if file.suffix not in CPP or file.parts[0] not in HEIGHT:
            continue
        text, layer = (root / file).read_text(), layer_of(file.parent)
        if layer not in HEIGHT:
            yield f"{layer} is a new layer. Add it to LAYERS in scripts/check_layout.py."
            continue
        if "#include <ATen/native/" in text and layer != "torch_ext/aten":
            yield f"{file} includes ATen/native. Add that header to one in torch_ext/aten, and include that."
        for included in map(PurePath, re.findall(r'^#include "((?:csrc|torch_ext)/.*)"', text, re.MULTILINE)):
            other = layer_of(included.parent)
            if other != layer and HEIGHT.get(other, 0) >= HEIGHT[layer]:
                yield f"{file} includes {included}, but {other} is not below {layer}."
            elif included.parent != file.parent:
                needs[file.parent].add(included.parent)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield f"These folders include each other: {' <- '.join(map(str, error.args[1]))}."


def problems(root: Path, files: list[PurePath]) -> list[str]:
    return [*crowded_folders(files), *bad_includes(root, files)]


if __name__ == "__main__":
    tracked = subprocess.check_output(["git", "ls-files"], text=True).splitlines()
    sys.exit("\n".join(problems(Path.cwd(), list(map(PurePath, tracked)))) or 0)
