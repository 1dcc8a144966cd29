"""A model in transformers, on the CPU or on mydev, in a process of its own."""

import importlib
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.language_models.divergence import mean_divergence
from benchmarks.language_models.models import DECODED_TOKENS, Row
from benchmarks.worker import memory_status
from benchmarks.workloads import transformers


class Stopwatch:
    """A streamer, which notes when each new token arrives."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter() - self.start)

    def end(self) -> None:
        del self.times[0]  # The prompt's.


def stored_bytes(tensor: torch.Tensor) -> int:
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(stored_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    return tensor.nbytes


class Generator:
    def __init__(self, row: Row, device: str, source: Path, prompt: list[int]) -> None:
        self.row = row
        for module in ["torch_mydev" if device == "mydev" else None, row.library, "transformers.models.llama"]:
            if module:
                importlib.import_module(module)
        hf = transformers()
        kind, config = hf.LlamaForCausalLM, row.quantization_config()
        self.imports_bytes = memory_status("VmRSS")
        if row.loads_gguf:
            self.model = kind.from_pretrained(source.parent, gguf_file=source.name, device_map=device)
        else:
            self.model = kind.from_pretrained(source, quantization_config=config, device_map=device)
        self.prompt = torch.tensor([prompt], device=device)

    def _generate(self, prompt: torch.Tensor, count: int) -> list[float]:
        options: dict[str, Any] = {"cache_implementation": "static"} if self.row.file_type else {}
        options |= {"attention_mask": torch.ones_like(prompt), "do_sample": False, "eos_token_id": None}
        self.model.generate(prompt, max_new_tokens=count, streamer=(stopwatch := Stopwatch()), **options)
        assert len(stopwatch.times) == count
        return stopwatch.times

    def loaded(self) -> None:
        """Its answer tells that the process is idle."""

    def warm_up(self) -> float:
        """Seconds until the first decoding step is done. What compiles nothing gets a short prompt, to save time."""
        if self.row.file_type:
            return self._generate(self.prompt, DECODED_TOKENS + 1)[1]
        return self._generate(self.prompt[:, :4], 2)[1]

    def seconds(self) -> tuple[float, float]:
        """For the prompt, and for a step after it. Stock PyTorch can take seconds for one, so it takes fewer."""
        steps = DECODED_TOKENS // 4 if self.prompt.is_cpu else DECODED_TOKENS
        first, *_, last = self._generate(self.prompt, steps + 1)
        return first, (last - first) / steps

    def memory(self) -> tuple[int, int]:
        """The peak beyond the imports', and what the weights and the cache need."""
        config = self.model.config
        tensors = self.model.state_dict(keep_vars=True).values()
        per_token = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
        cache = per_token * (self.prompt.numel() + DECODED_TOKENS) * self.model.dtype.itemsize
        weights = sum({id(tensor): stored_bytes(tensor) for tensor in tensors}.values())
        return memory_status("VmHWM") - self.imports_bytes, weights + cache

    def divergence(self, reference: Path) -> float:
        return mean_divergence(reference, self.model)
