"""llama.cpp's side, through its own programs, which also make the GGUF files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.language_models.models import DECODED_TOKENS, PROMPT_TOKENS, making
from benchmarks.runner import SideFailed


class MissingProgram(Exception):
    pass


class LlamaCpp:
    def __init__(self, folders: list[Path]) -> None:
        self.search_path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])

    def find(self, name: str) -> str:
        if path := shutil.which(name, os.F_OK, self.search_path):
            return path
        raise MissingProgram(f"{name} is not on PATH. Name its folder with --llama-cpp.")

    def run(self, name: str, *arguments: object) -> str:
        command = [*([sys.executable] if name.endswith(".py") else []), self.find(name), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise SideFailed(f"{name}, exit status {done.returncode}:\n" + "\n".join(done.stderr.splitlines()[-5:]))
        return done.stdout

    def gguf_file(self, cache: Path, model: str, checkpoint: Path, file_type: str) -> Path:
        path = cache / f"{model}-{file_type}.gguf"
        if not path.exists():
            with making(path) as unfinished:
                if file_type == "BF16":
                    self.run("convert_hf_to_gguf.py", checkpoint, "--outtype", "bf16", "--outfile", unfinished)
                else:
                    self.run("llama-quantize", self.gguf_file(cache, model, checkpoint, "BF16"), unfinished, file_type)
        return path

    def seconds(self, file: Path) -> tuple[float, float]:
        """For the prompt, and for a step after it."""

        def time(*test: object) -> float:
            """With or without its flash attention, whichever is the faster here."""
            options = ["-m", file, "-t", torch.get_num_threads(), "-r", 1, "-o", "json", *test]
            outputs = [self.run("llama-bench", *options, "-fa", flash) for flash in ("on", "off")]
            return min(float(json.loads(output)[0]["avg_ns"]) for output in outputs) / 1e9

        prompt = time("-p", PROMPT_TOKENS, "-n", 0)
        return prompt, time("-p", 0, "-n", DECODED_TOKENS, "-d", PROMPT_TOKENS) / DECODED_TOKENS

    def divergence(self, file: Path, reference: Path) -> float:
        options = ["-t", torch.get_num_threads(), "-c", PROMPT_TOKENS, "--kl-divergence-base", reference]
        output = self.run("llama-perplexity", "-m", file, *options, "--kl-divergence")
        if found := re.search(r"Mean\s+KLD:\s*(\S+)", output):
            return float(found[1])
        raise SideFailed("llama-perplexity printed no mean KL divergence")
