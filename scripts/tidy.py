"""Runs clang-tidy on the C++ source, or on the units that hold the files given.

python scripts/tidy.py BUILD_FOLDER [FILE...]
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = Path(sys.executable).parent / "clang-tidy"


def check(entry: dict[str, str]) -> bool:
    # The build's other flags are GCC's.
    flags = shlex.split(" ".join(re.findall(r"(?<= )(?:-[DIm]|-isystem |-std=)\S+", entry["command"])))
    done = subprocess.run([CLANG_TIDY, "--quiet", entry["file"], "--", "-w", *flags], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def sources_of(compiled: Path) -> list[Path]:
    """A unit of cmake/units.cmake stands for the files that it includes."""
    if "_unit" not in compiled.name:
        return [compiled]
    return [ROOT / name for name in re.findall(r'#include "(.*?)"', compiled.read_text())]


def main(build: str, *files: str) -> None:
    wanted = [Path(file).resolve() for file in files] or [ROOT / "csrc", ROOT / "torch_ext"]
    entries = {
        entry["file"]: entry
        for entry in json.loads(Path(build, "compile_commands.json").read_text())
        if any(source.is_relative_to(path) for source in sources_of(Path(entry["file"])) for path in wanted)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(check, entries.values()))
    print(f"clang-tidy: {clean} of {len(entries)} units are clean")
    sys.exit(not entries or clean < len(entries))


if __name__ == "__main__":
    main(*sys.argv[1:])
