"""Runs the sides of a workload in alternating rounds, and checks that they agree."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.catalog import WORKLOADS
from benchmarks.sides import Side
from benchmarks.worker import Worker

ROUND_SECONDS = 0.5
# Idle threads spin for a while, and would take time from the next side.
PAUSE_SECONDS = 0.1


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / 2 / self.median


class SideFailed(Exception):
    pass


class WorkerProcess:
    """Makes an object in a new process, and calls its methods there."""

    def __init__(self, environment: dict[str, str], kind: type, *arguments: Any) -> None:
        self.connection, theirs = Pipe()
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                cwd=Path(__file__).parent.parent,
                env=os.environ | environment,
                pass_fds=[theirs.fileno()],
                stdout=self.log,
                stderr=self.log,
            )
        self.connection.send((kind, *arguments))

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            self.connection.send((method, *arguments))
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            self.log.seek(0)
            raise SideFailed(f"exit status {status}:\n{''.join(self.log.readlines()[-15:])}") from None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        self.log.close()


def check_agreement(output: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Tokens must be equal; other numbers must be within `tolerance` of the largest."""
    if output.shape != expected.shape:
        raise SideFailed(f"its output has shape {output.shape}, not {expected.shape}")
    allowed = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    difference = np.abs(output - expected).max()
    if not difference <= allowed:
        raise SideFailed(f"its output differs from the first side's by {difference:.3g}; {allowed:.3g} is allowed")


def measure(
    workload: str, sides: list[Side], engine: str, pretrained: bool, rounds: int, small: bool = False
) -> dict[str, Result]:
    """A side that fails, or disagrees with the first, gets an error and no times."""
    results = {side.name: Result() for side in sides}
    with ExitStack() as stack:
        workers = {
            side.name: stack.enter_context(
                closing(WorkerProcess(side.environment(engine), Worker, workload, side, pretrained, small))
            )
            for side in sides
        }

        def for_each(names: list[str], action: Any) -> None:
            for name in names:
                try:
                    action(workers[name], results[name])
                except SideFailed as failure:
                    results[name] = Result(error=str(failure))
                    workers.pop(name)

        outputs: list[np.ndarray] = []
        calls: dict[WorkerProcess, int] = {}

        def warm_up(worker: WorkerProcess, _: Result) -> None:
            outputs.append(worker.ask("warm_up"))
            check_agreement(outputs[-1], outputs[0], WORKLOADS[workload].tolerance)

        def calibrate(worker: WorkerProcess, _: Result) -> None:
            count = 1
            while (seconds := worker.ask("seconds_per_call", count)) * count < ROUND_SECONDS / 10:
                count *= 10
            calls[worker] = math.ceil(ROUND_SECONDS / seconds)

        def time_round(worker: WorkerProcess, result: Result) -> None:
            time.sleep(PAUSE_SECONDS)
            result.seconds.append(worker.ask("seconds_per_call", calls[worker]))

        for_each(list(workers), warm_up)
        for_each(list(workers), calibrate)
        for number in range(rounds):
            for_each(list(workers)[:: -1 if number % 2 else 1], time_round)
        for_each(list(workers), lambda worker, result: result.facts.update(worker.ask("facts")))
    return results
