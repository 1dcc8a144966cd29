"""Checks the C++ source, or only what lies under the paths given, with the flags of a build.

python scripts/check_cpp.py tidy BUILD_FOLDER [PATH...]          clang-tidy, on each unit
python scripts/check_cpp.py standalone BUILD_FOLDER [PATH...]    each file compiles outside its unit
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = [ROOT / "csrc", ROOT / "torch_ext"]
CLANG_TIDY = Path(sys.executable).parent / "clang-tidy"
Command = list[str | Path]


def sources_of(compiled: Path) -> list[Path]:
    """A unit of cmake/units.cmake stands for the files that it includes."""
    if "_unit" not in compiled.name:
        return [compiled]
    return [ROOT / name for name in re.findall(r'#include "(.*?)"', compiled.read_text())]


def commands(check: str, build: str, wanted: list[Path]) -> Iterator[Command]:
    def is_wanted(source: Path) -> bool:
        return any(source.is_relative_to(path) for path in wanted)

    flags_of = {}
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        sources = sources_of(Path(entry["file"]))
        # The build's other flags are GCC's.
        flags = shlex.split(" ".join(re.findall(r"(?<= )(?:-[DIm]|-isystem |-std=)\S+", entry["command"])))
        flags_of |= dict.fromkeys(sources, flags)
        if check == "tidy" and any(map(is_wanted, sources)):
            yield [CLANG_TIDY, "--quiet", entry["file"], "--", "-w", *flags]
    if check != "standalone":
        return
    # A header is proved by the file of its name, which includes it first. Any other takes a neighbour's flags.
    stems = {source.with_suffix("") for source in flags_of}
    headers = [path for top in SOURCE for path in top.rglob("*.h") if path.with_suffix("") not in stems]
    for path in sorted(filter(is_wanted, [*flags_of, *headers])):
        nearest = max(flags_of, key=lambda source: len(os.path.commonpath([source, path])))
        yield [os.environ.get("CXX", "c++"), "-fsyntax-only", "-w", *flags_of[nearest], "-xc++", path]


def passes(command: Command) -> bool:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main(check: str, build: str, *paths: str) -> None:
    wanted = [Path(path).resolve() for path in paths] or SOURCE
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, commands(check, build, wanted)))
    print(f"{check}: {sum(results)} of {len(results)} are clean")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
