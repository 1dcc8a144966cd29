"""Writes small GGUF files with random weights."""

import re

import gguf
import numpy as np
import torch
import transformers
from transformers import modeling_gguf_pytorch_utils as processors
from transformers.pytorch_utils import Conv1D

NAME = "model.gguf"
WIDTH = 256
# Longer than any array that a config needs, as real ones are.
TOKENS = [chr(code) for code in range(0x21, 0x7F)] + ["Ġ", "Ċ", "ab", "<end>"] + [f"<{n}>" for n in range(1000)]
METADATA = {
    "block_count": 2,
    "context_length": 128,
    "embedding_length": WIDTH,
    "feed_forward_length": 2 * WIDTH,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.key_length": 64,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.dimension_count": 64,
    "rope.freq_base": 1e4,
}
SSM = {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.time_step_rank": 8, "ssm.inner_size": WIDTH}
EXPERTS = {"expert_count": 4, "expert_used_count": 4, "expert_feed_forward_length": WIDTH}
HYBRID = SSM | {"ssm.group_count": 4, "full_attention_interval": 2, "rope.dimension_sections": [11, 11, 10, 0]}
OWN_METADATA = {
    "lfm2": {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3},
    "mamba": SSM | {"ssm.inner_size": 2 * WIDTH, "ssm.time_step_rank": 32},
    "qwen35": HYBRID,
    "qwen35moe": HYBRID | EXPERTS | {"expert_shared_feed_forward_length": WIDTH},
    "qwen3moe": EXPERTS,
}
# Where a K-quant's float16 scales lie in its block, and values that give weights of about 0.05.
K_SCALES = {"Q3_K": {108: 1e-3}, "Q4_K": {0: 2e-4, 2: 1.5e-3}, "Q5_K": {0: 1e-4, 2: 1.5e-3}, "Q6_K": {208: 4e-5}}


def random_blocks(shape, format, random):
    kind = gguf.GGMLQuantizationType[format]
    if format not in K_SCALES:
        return gguf.quantize(random.normal(0, 0.05, shape).astype(np.float32), kind)
    # The gguf package cannot make these.
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (np.prod(shape) // elements, size), np.uint8)
    for offset, scale in K_SCALES[format].items():
        blocks[:, offset : offset + 2] = np.float16([scale]).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def write(folder, architecture="llama", formats=("Q8_0",), tied=True, change=lambda shapes: None):
    """The matrices take the formats in turn. `change` may edit the dictionary of the tensors' shapes."""
    _write(folder, architecture, {} if tied else {"output.weight": (len(TOKENS), WIDTH)}, formats)
    config = transformers.AutoConfig.from_pretrained(folder, gguf_file=NAME)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    weights = dict(model.named_parameters())
    shapes = {}
    for stored, name in processors.get_gguf_hf_weights_map(model, processors.TensorProcessor(), architecture).items():
        if name in weights and ".experts." not in name:
            shape = [size for size in weights[name].shape if size > 1]
            is_transposed = isinstance(model.get_submodule(name.rpartition(".")[0]), Conv1D)
            shapes[stored] = shape[::-1] if is_transposed else shape
    for layer in range(2) if architecture.endswith("moe") else ():
        stack = weights[f"model.layers.{layer}.mlp.experts.down_proj"]
        for part, like in (("gate", stack.mT), ("up", stack.mT), ("down", stack)):
            shapes[f"blk.{layer}.ffn_{part}_exps.weight"] = like.shape
    if architecture.startswith("qwen35"):
        shapes["blk.0.ssm_dt.bias"] = [8]
    change(shapes)
    _write(folder, architecture, shapes, formats)
    return folder


def _write(folder, architecture, shapes, formats):
    writer = gguf.GGUFWriter(folder / NAME, architecture)
    for key, value in (METADATA | OWN_METADATA.get(architecture, {})).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([1] * len(TOKENS))
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(TOKENS.index("<end>"))
    writer.add_chat_template("{% for message in messages %}{{ message.content }}\n{% endfor %}")
    random, turn = np.random.default_rng(0), 0
    for name, shape in shapes.items():
        if len(shape) > 1 and not re.search(r"conv(1d)?\.weight|ssm_a$|gate_inp", name):
            format = formats[turn % len(formats)]
            turn += 1
            writer.add_tensor(name, random_blocks(shape, format, random), raw_dtype=gguf.GGMLQuantizationType[format])
        else:
            mean = 1 if name.endswith("norm.weight") else -1 if name.endswith("ssm_a") else 0
            writer.add_tensor(name, random.normal(mean, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
