"""The results as Markdown, JSON and a chart."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.catalog import WORKLOADS
from benchmarks.runner import Result


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def markdown_table(rows: list[list[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] + ["--:"] * (len(head) - 1), *body])


@dataclass
class Report:
    heading: str
    # The first is the baseline.
    sides: list[str]
    results: dict[str, dict[str, Result]]

    def speed_up(self, workload: str, side: str) -> float | None:
        result, baseline = self.results[workload].get(side), self.results[workload].get(self.sides[0])
        return baseline.median / result.median if result and baseline and result.seconds and baseline.seconds else None

    def time_cell(self, workload: str, side: str) -> str:
        result = self.results[workload].get(side)
        if result is None or result.error:
            return "failed" if result else ""
        cell = f"{format_seconds(result.median)} ±{result.spread:.0%}"
        if work := WORKLOADS[workload].work:
            cell += f", {work[0] / result.median:.3g} {work[1]}/s"
        ratio = self.speed_up(workload, side)
        return f"{cell} (**{ratio:.2f}x**)" if ratio and side != self.sides[0] else cell

    def memory_cell(self, workload: str, side: str) -> str:
        result = self.results[workload].get(side)
        if result is None or result.error:
            return ""
        return str(result.facts["peak_bytes"] >> 20)

    def mean_cell(self, models: list[str], side: str) -> str:
        ratios = [ratio for workload in models if (ratio := self.speed_up(workload, side))]
        if not ratios or side == self.sides[0]:
            return ""
        return f"**{statistics.geometric_mean(ratios):.2f}x**" + (
            f" of {len(ratios)}" if len(ratios) < len(models) else ""
        )

    def notes(self) -> list[str]:
        notes = []
        for workload, results in self.results.items():
            for side, result in results.items():
                if result.error:
                    notes.append(f"{side} failed on {workload}: {result.error}")
                elif result.facts["fallbacks"]:
                    notes.append(f"On {workload}, {side} ran these on the CPU: {result.facts['fallbacks']}")
        return notes

    def markdown(self) -> str:
        models = [workload for workload in self.results if WORKLOADS[workload].is_model]
        times = [["Time for one call (speed-up)", *self.sides]]
        times += [
            [WORKLOADS[name].title, *(self.time_cell(name, side) for side in self.sides)] for name in self.results
        ]
        parts = [self.heading]
        if not models:
            return "\n\n".join([*parts, markdown_table(times), *self.notes()])
        times.append(["Geometric mean of the models", *(self.mean_cell(models, side) for side in self.sides)])
        memory = [["Peak memory, MiB", *self.sides]]
        memory += [[WORKLOADS[name].title, *(self.memory_cell(name, side) for side in self.sides)] for name in models]
        return "\n\n".join([*parts, markdown_table(times), markdown_table(memory), *self.notes()])

    def write_json(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def write_chart(self, path: Path) -> None:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        workloads = [name for name in self.results if WORKLOADS[name].is_model] or list(self.results)
        rivals = self.sides[1:]
        figure = Figure(figsize=(9, 1.2 + len(workloads) * (0.16 * len(rivals) + 0.12)), layout="constrained")
        axes = figure.subplots()
        height = 0.85 / len(rivals)
        for place, side in enumerate(rivals):
            ratios = [self.speed_up(workload, side) or 0 for workload in workloads]
            middles = [row + (place - (len(rivals) - 1) / 2) * height for row in range(len(workloads))]
            bars = axes.barh(middles, ratios, height, label=side)
            axes.bar_label(bars, [f"{ratio:.2f}" if ratio else "" for ratio in ratios], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(workloads)), [WORKLOADS[workload].title for workload in workloads])
        axes.invert_yaxis()
        axes.set_xlabel(f"Speed-up over {self.sides[0]}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(rivals), frameon=False)
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(path)
