"""Runs steps within a time limit. Whenever it is cut off, what they have printed is already on the disk."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

GRACE_SECONDS = 10
# Of a step's output, from each end. The first failure is often the cause of the others.
SHOWN_LINES = 20
PASSED, FAILED, OUT_OF_TIME, LEFT, MISSING = "passed", "FAILED", "OUT OF TIME", "left for later", "NOT INSTALLED"


@dataclass(frozen=True)
class Step:
    seconds: float  # An estimate, for a large GPU and 16 cores.
    command: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)


def wait_or_interrupt(process: subprocess.Popen[bytes], seconds: float) -> str:
    try:
        return PASSED if process.wait(seconds) == 0 else FAILED
    except subprocess.TimeoutExpired:
        # pytest and the benchmarks answer Ctrl-C with what they have so far.
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return OUT_OF_TIME
    finally:
        # What is left of it would disturb the next step's times.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Visit:
    def __init__(self, title: str, report: Path, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.outcomes: dict[str, tuple[str, float]] = {}
        self.report = report
        report.parent.mkdir(parents=True, exist_ok=True)
        self.write(f"# {title}, {time.ctime()}\n")

    def write(self, text: str) -> None:
        """It appends, so that a later visit adds to an earlier one."""
        with self.report.open("a") as report:
            print(text, file=report)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(
        self,
        name: str,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
        limit: float = float("inf"),
    ) -> bool:
        if not shutil.which(command[0]):
            self.outcomes[name] = (f"{MISSING}: {command[0]}", 0)
            return False
        start = time.monotonic()
        print(f"== {name}", flush=True)
        self.write(f"## {name}\n\n````")
        with self.report.open("a+", errors="replace") as report:
            position = report.tell()
            process = subprocess.Popen(
                command,
                env={**os.environ, **(variables or {})},
                stdout=report,
                stderr=report,
                start_new_session=True,
                # A shell ignores Ctrl-C on behalf of its background jobs, and they pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            outcome = wait_or_interrupt(process, max(1, min(limit, self.seconds_left())))
            report.seek(position)
            lines = report.read().splitlines()
        self.outcomes[name] = (outcome, time.monotonic() - start)
        self.write(f"````\n\n{outcome}\n")
        if len(lines) > 2 * SHOWN_LINES:
            lines[SHOWN_LINES:-SHOWN_LINES] = ["..."]
        print(*lines, outcome, sep="\n", flush=True)
        return outcome == PASSED

    def run_all(self, steps: Mapping[str, Step]) -> None:
        """Leaves out those that no longer fit. Only the last may take more than twice its estimate."""
        for number, (name, step) in enumerate(steps.items(), 1):
            if number > 1 and step.seconds > self.seconds_left():
                self.outcomes[name] = (LEFT, 0)
            else:
                self.run(name, step.command, step.variables, 2 * step.seconds if number < len(steps) else float("inf"))

    def has_failed(self) -> bool:
        return any(outcome in (FAILED, OUT_OF_TIME) for outcome, _ in self.outcomes.values())

    def summary(self) -> str:
        """Ends the report, too."""
        lines = ["| Step | Outcome | Seconds |", "|---|---|---|"]
        lines += [f"| {name} | {outcome} | {seconds:.0f} |" for name, (outcome, seconds) in self.outcomes.items()]
        if left := [name for name, (outcome, _) in self.outcomes.items() if outcome == LEFT]:
            lines += ["", f'Go on with `make gpu-check STEPS="{" ".join(left)}"`.']
        self.write("\n".join([*lines, ""]))
        return "\n".join(lines)
