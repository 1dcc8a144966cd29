"""Times language models in plain transformers, beside stock PyTorch and llama.cpp, for docs/performance.md."""

import argparse
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.language_models.llama_cpp import LlamaCpp, MissingProgram
from benchmarks.language_models.models import DEFAULT_ROWS, MODELS, ROWS
from benchmarks.language_models.report import table
from benchmarks.language_models.runner import Bench, Comparison
from benchmarks.runner import SideFailed


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch_mydev-benchmarks"
    parser = argparse.ArgumentParser(prog="python -m benchmarks.language_models", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=DEFAULT_ROWS)
    parser.add_argument(
        "--llama-cpp",
        nargs="+",
        type=Path,
        default=[],
        metavar="FOLDER",
        help="where its programs and convert_hf_to_gguf.py are, if not on PATH",
    )
    parser.add_argument("--cache", type=Path, default=cache, help=f"where model files are kept; default: {cache}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--speed-only", action="store_true", help="no KL divergence, and no second process")
    parser.add_argument("--no-peers", action="store_true", help="mydev alone")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for folder in arguments.llama_cpp:
        if not folder.is_dir():
            parser.error(f"--llama-cpp: {folder} is not a folder")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    cache = arguments.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Comparison]] = {}
    failures = []
    finished = False
    # What was measured before a Ctrl-C is still reported.
    with suppress(KeyboardInterrupt):
        for model in dict.fromkeys(arguments.models):
            # Random weights predict nothing.
            bench = Bench(model, cache, LlamaCpp(arguments.llama_cpp), arguments.speed_only or model != "smol")
            for row in dict.fromkeys(ROWS[name] for name in arguments.rows):
                title = f"{MODELS[model]}, {row.title}"
                print(f"Timing {title}...", file=sys.stderr)
                try:
                    if row.library and not importlib.util.find_spec(row.library):
                        raise MissingProgram(f"Run: pip install {row.library}")
                    comparison = bench.measure(row, arguments.rounds, not arguments.no_peers)
                    results.setdefault(MODELS[model], {})[row.title] = comparison
                except MissingProgram as missing:
                    print(f"Leaving out this row. {missing}", file=sys.stderr)
                except SideFailed as failure:
                    failures.append(f"{title} failed: {failure}")
        finished = True

    heading = (
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}; host engine; "
        f"PyTorch {torch.__version__}; tokens a second, median of up to {arguments.rounds} rounds."
    )
    print(heading, *(table(model, rows) for model, rows in results.items()), *failures, sep="\n\n")
    return int(bool(failures) or not finished)


if __name__ == "__main__":
    sys.exit(main())
