"""A model in transformers, on the CPU or on mydev, in a process of its own."""

import importlib
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.language_models.divergence import mean_divergence
from benchmarks.language_models.models import DECODED_TOKENS, Row
from benchmarks.worker import memory_status
from benchmarks.workloads import transformers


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

    def _generate(self, prompt: torch.Tensor, steps: int) -> tuple[float, float]:
        """Seconds until the model has read the prompt, and until the call returns."""
        static = {"cache_implementation": "static", "max_cache_len": prompt.numel() + DECODED_TOKENS}
        options: dict[str, Any] = static if self.row.file_type else {}
        options |= {"attention_mask": torch.ones_like(prompt), "do_sample": False, "eos_token_id": None}
        times, prefill = [time.perf_counter()], self.model._prefill

        def timed_prefill(*arguments: Any, **keywords: Any) -> Any:
            outputs = prefill(*arguments, **keywords)
            times.append(time.perf_counter())
            return outputs

        with mock.patch.object(self.model, "_prefill", timed_prefill):
            tokens = self.model.generate(prompt, max_new_tokens=steps + 1, **options)
        assert tokens.numel() == prompt.numel() + steps + 1
        return times[1] - times[0], time.perf_counter() - times[0]

    def loaded(self) -> None:
        """Its answer tells that the process is idle."""

    def warm_up(self) -> float:
        """Seconds until the first decoding step is done. What compiles nothing gets a short prompt, to save time."""
        return self._generate(self.prompt if self.row.file_type else self.prompt[:, :4], 1)[1]

    def seconds(self) -> tuple[float, float]:
        """For the prompt, and for a step after it. Stock PyTorch can take seconds for one, so it takes fewer."""
        steps = DECODED_TOKENS // 4 if self.prompt.is_cpu else DECODED_TOKENS
        first, last = self._generate(self.prompt, steps)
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
