"""The models, the forms of their weights, and the text that they read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

from benchmarks.workloads import transformers

PROMPT_TOKENS = 256
DECODED_TOKENS = 32

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {"smol": "SmolLM2-135M-Instruct", "llama1b": "Llama of 1.07B random weights"}
# Llama 3.2 1B's layers. The vocabulary stays SmolLM2's.
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "initializer_range": 0.02,
}


@dataclass(frozen=True)
class Row:
    title: str
    # The type of llama.cpp's file. A row with one has a static cache; the others are eager, beside stock PyTorch.
    file_type: str | None = None
    library: str | None = None

    @property
    def loads_gguf(self) -> bool:
        return self.library == "gguf"

    def quantization_config(self) -> Any:
        if self.library == "torchao":
            from torchao.quantization import Int8WeightOnlyConfig

            return transformers().TorchAoConfig(Int8WeightOnlyConfig())
        if self.library == "bitsandbytes":
            return transformers().BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
            )
        return None


ROWS = {
    "eager": Row("bfloat16, eager"),
    "static": Row("bfloat16, static cache", "BF16"),
    "Q8_0": Row("GGUF Q8_0, static cache", "Q8_0", "gguf"),
    "Q4_0": Row("GGUF Q4_0, static cache", "Q4_0", "gguf"),
    "Q4_K_M": Row("GGUF Q4_K_M, static cache", "Q4_K_M", "gguf"),
    "int8": Row("torchao int8, eager", library="torchao"),
    "NF4": Row("bitsandbytes NF4, eager", library="bitsandbytes"),
}
DEFAULT_ROWS = [name for name in ROWS if name != "Q4_K_M"]


@contextmanager
def making(path: Path) -> Iterator[Path]:
    """Gives a path to write to, so that an interrupted run leaves nothing that looks finished."""
    unfinished = path.with_name(f"unfinished-{path.name}")
    yield unfinished
    os.replace(unfinished, path)


def checkpoint(model: str, cache: Path) -> Path:
    """The folder of the model's bfloat16 weights and its tokenizer."""
    hf = transformers()
    if model == "smol":
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(SMOL, allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"]))
    folder = cache / model
    if not folder.exists():
        torch.manual_seed(0)
        config = hf.AutoConfig.from_pretrained(SMOL, **LLAMA_1B)
        with making(folder) as unfinished:
            hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(unfinished)
            hf.AutoTokenizer.from_pretrained(SMOL).save_pretrained(unfinished)
    return folder


def passages(folder: Path, count: int) -> torch.Tensor:
    """Rows of a prompt's length from Python's reference manual, which every Python has."""
    text = " ".join((topics["execmodel"] + topics["objects"]).split())
    tokens = transformers().AutoTokenizer.from_pretrained(folder)(text).input_ids
    return torch.tensor(tokens[: count * PROMPT_TOKENS]).view(count, PROMPT_TOKENS)
