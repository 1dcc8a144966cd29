"""Measures one row of the table: mydev and its peer take turns."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from benchmarks.language_models.divergence import write_reference
from benchmarks.language_models.llama_cpp import LlamaCpp, MissingProgram
from benchmarks.language_models.models import PROMPT_TOKENS, Row, checkpoint, passages
from benchmarks.language_models.worker import Generator
from benchmarks.runner import PAUSE_SECONDS, WorkerProcess
from benchmarks.sides import MYDEV, STOCK, Side
from benchmarks.workloads import transformers

PASSAGES = 4
# A side that has run for this long sits out the other rounds. Stock PyTorch can take a minute for one.
SIDE_SECONDS = 20


@dataclass
class Figures:
    # For the prompt and for a decoding step, in each round.
    seconds: list[tuple[float, float]] = field(default_factory=list)
    divergence: float | None = None

    @property
    def tokens_a_second(self) -> tuple[float, float]:
        prompt, step = map(statistics.median, zip(*self.seconds, strict=True))
        return PROMPT_TOKENS / prompt, 1 / step


@dataclass
class Comparison:
    peer_name: str
    ours: Figures = field(default_factory=Figures)
    peer: Figures = field(default_factory=Figures)
    first_steps: list[float] = field(default_factory=list)  # In a first process, and perhaps a second.
    peak_bytes: int = 0
    needed_bytes: int = 0


def take_turns(sides: Sequence[tuple[Figures, Callable[[], tuple[float, float]]]], rounds: int) -> None:
    spent = [0.0] * len(sides)
    for number in range(rounds):
        for index, (figures, seconds) in list(enumerate(sides))[:: -1 if number % 2 else 1]:
            if spent[index] < SIDE_SECONDS:
                time.sleep(PAUSE_SECONDS)
                start = time.perf_counter()
                figures.seconds.append(seconds())
                spent[index] += time.perf_counter() - start


class Bench:
    """What the rows of one model share. With `speed_only`, there is no second process and no KL divergence."""

    def __init__(self, model: str, cache: Path, llama_cpp: LlamaCpp, speed_only: bool) -> None:
        self.llama_cpp = llama_cpp
        self.folder = checkpoint(model, cache)
        self.gguf_file = partial(llama_cpp.gguf_file, cache, model, self.folder)
        tokens = passages(self.folder, PASSAGES)
        self.prompt = tokens[0].tolist()
        self.reference = None if speed_only else cache / f"{model}-float32.logits"
        if self.reference and not self.reference.exists():
            exact = transformers().AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
            write_reference(self.reference, exact, tokens)

    def _peers_file(self, file_type: str) -> Path | None:
        try:
            for program in ("llama-bench", "llama-perplexity"):
                self.llama_cpp.find(program)
            return self.gguf_file(file_type)
        except MissingProgram as missing:
            print(f"Leaving out llama.cpp: {missing}", file=sys.stderr)
            return None

    def measure(self, row: Row, rounds: int, with_peer: bool) -> Comparison:
        result = Comparison("llama.cpp" if row.file_type else STOCK.name)
        source = self.gguf_file(row.file_type) if row.loads_gguf else self.folder
        peers_file = self._peers_file(row.file_type) if row.file_type and with_peer else None
        with ExitStack() as stack:
            compiled = stack.enter_context(tempfile.TemporaryDirectory())
            empty_caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "MYDEV_CACHE_DIR"], compiled)

            def start(side: Side) -> WorkerProcess:
                environment = side.environment("host") | empty_caches
                process = WorkerProcess(environment, Generator, row, side.device, source, self.prompt)
                return stack.enter_context(closing(process))

            if row.file_type and self.reference:
                with closing(start(MYDEV)) as first:
                    result.first_steps.append(first.ask("warm_up"))
            workers = [(result.ours, ours := start(MYDEV))]
            if with_peer and not row.file_type:
                workers.append((result.peer, start(STOCK)))
            for _, worker in workers:
                worker.ask("loaded")
            warm_ups = [worker.ask("warm_up") for _, worker in workers]
            if row.file_type:
                result.first_steps += warm_ups

            sides = [(figures, partial(worker.ask, "seconds")) for figures, worker in workers]
            if peers_file:
                sides.append((result.peer, partial(self.llama_cpp.seconds, peers_file)))
            take_turns(sides, rounds)
            result.peak_bytes, result.needed_bytes = ours.ask("memory")

            if self.reference:
                for figures, worker in workers:
                    figures.divergence = worker.ask("divergence", self.reference)
                if peers_file:
                    result.peer.divergence = self.llama_cpp.divergence(peers_file, self.reference)
        return result
