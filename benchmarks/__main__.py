"""Times mydev beside stock PyTorch and other peers, and prints the tables of docs/performance.md."""

import argparse
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.catalog import ALL_WORKLOADS, DEFAULT_WORKLOADS, WORKLOADS
from benchmarks.report import Report
from benchmarks.runner import measure
from benchmarks.sides import SIDES, STOCK, Side


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    side_names = list(dict.fromkeys(side.name for sides in SIDES.values() for side in sides[1:]))
    parser.add_argument("--engine", choices=SIDES, default="host", help="cuda runs beside torch.cuda")
    parser.add_argument("--all", action="store_true", help="every workload and every side")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help=f"default: {DEFAULT_WORKLOADS}")
    parser.add_argument("--sides", nargs="+", choices=side_names, help="besides the baseline; default: mydev")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--random-weights", action="store_true", help="download nothing; implied by --engine cuda")
    parser.add_argument("--rehearse", action="store_true", help="shrink a GPU's workloads, and compare with the CPU")
    parser.add_argument("--json", type=Path, help="where to write every round's time")
    parser.add_argument("--chart", type=Path, help="where to draw the speed-ups, such as reports/bench.svg")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.engine == "cuda" and not (arguments.rehearse or torch.backends.cuda.is_built()):
        parser.error("--engine cuda compares with torch.cuda, so it needs a CUDA build of PyTorch")
    if arguments.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib. Run: pip install matplotlib")
    for path in (arguments.json, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: its folder does not exist")
    return arguments


def choose_sides(arguments: argparse.Namespace) -> list[Side]:
    baseline, *others = SIDES[arguments.engine]
    if arguments.rehearse:
        baseline, others = STOCK, [side for side in others if side.device != "cuda"]
    wanted = arguments.sides or [side.name for side in (others if arguments.all else others[:1])]
    available = {side.name: side for side in others}
    sides = [baseline]
    for name in dict.fromkeys(wanted):
        missing = available[name].missing() if name in available else "--engine host"
        if missing:
            print(f"Leaving out {name}: it needs {missing}.", file=sys.stderr)
        else:
            sides.append(available[name])
    if len(sides) == 1:
        sys.exit(f"There is nothing to compare {baseline.name} with.")
    return sides


def main() -> int:
    arguments = parse_arguments()
    sides = choose_sides(arguments)
    pretrained = arguments.engine == "host" and not arguments.random_weights
    results = {}
    usual = ALL_WORKLOADS if arguments.all else DEFAULT_WORKLOADS
    names = list(dict.fromkeys(arguments.workloads or usual[arguments.engine]))
    # What was measured before a Ctrl-C is still reported.
    with suppress(KeyboardInterrupt):
        for name in names:
            print(f"Timing {WORKLOADS[name].title}...", file=sys.stderr)
            taking_part = [side for side in sides if side.runs(WORKLOADS[name])]
            results[name] = measure(
                name, taking_part, arguments.engine, pretrained, arguments.rounds, arguments.rehearse
            )

    every_result = [result for by_side in results.values() for result in by_side.values()]
    processor = next(filter(None, (result.facts.get("device_name") for result in every_result)), "CPU")
    heading = (
        f"{processor}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}; "
        f"{arguments.engine} engine; PyTorch {torch.__version__}; float32 unless named; "
        f"median of {arguments.rounds} rounds."
    )
    if arguments.rehearse:
        heading = f"A rehearsal with smaller shapes than are named: these are not GPU times. {heading}"
    report = Report(heading, [side.name for side in sides], results)
    print(report.markdown())
    if arguments.json:
        report.write_json(arguments.json)
    if arguments.chart:
        report.write_chart(arguments.chart)
    return int(len(results) < len(names) or any(result.error for result in every_result))


if __name__ == "__main__":
    sys.exit(main())
