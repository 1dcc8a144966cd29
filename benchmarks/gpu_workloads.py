"""Work of a size that fills a large GPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import SGD, FirstOutput, Setting, Step, Workload, training, transformers

# bfloat16 and tf32 keep 8 and 11 bits, and the sides round at different points.
REDUCED_TOLERANCE = 5e-2


def llama(layers: int, setting: Setting) -> Any:
    """Layers of Llama 3 8B's shape. Drawing all the weights on the CPU would take longer than the benchmark."""
    hf = transformers()
    heads, vocabulary = (4, 256) if setting.small else (32, 32000)
    config = hf.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=128 * heads,
        intermediate_size=448 * heads // (14 if setting.small else 1),
        num_hidden_layers=1 if setting.small else layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        eos_token_id=None,
    )
    pool = (0.02 * torch.randn(1_000_003)).to(setting.device, torch.bfloat16)
    with torch.device(setting.device):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for number, weight in enumerate(weight for weight in model.parameters() if weight.dim() == 2):
        values = pool.roll(9973 * number).repeat(weight.numel() // len(pool) + 1)
        weight.detach().copy_(values[: weight.numel()].view_as(weight))
    # The sides' generators differ, and one of them may be the CPU's.
    torch.manual_seed(0)
    return model


def llama_training(setting: Setting) -> Step:
    model = setting.place(llama(2, setting).train())
    ids = torch.randint(model.config.vocab_size, (1, 16 if setting.small else 4096)).to(setting.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


class Decoding:
    def __init__(self, setting: Setting) -> None:
        model = llama(4, setting).eval()
        prompt, count = (8, 4) if setting.small else (384, 64)
        ids = torch.randint(model.config.vocab_size, (1, prompt)).to(setting.device)
        # With a static cache, generate() compiles.
        cache = "static" if setting.compiled else None
        self.generate = partial(model.generate, ids, max_new_tokens=count, do_sample=False, cache_implementation=cache)

    def __call__(self) -> Tensor:
        return self.generate()

    def compared(self) -> Tensor:
        """The logits after given tokens: with random weights, rounding decides which token is the likeliest."""
        return self.generate(sequence_bias=[[[7], 1e4]], output_logits=True, return_dict_in_generate=True).logits[-1]


class Autocast(FirstOutput):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return super().forward(x).float()


def resnet_training(images: int, mixed: bool, setting: Setting) -> Step:
    hf = transformers()
    layout = torch.channels_last if mixed else torch.contiguous_format
    small = {"depths": [1, 1], "hidden_sizes": [32, 64], "embedding_size": 8} if setting.small else {}
    model: Any = (Autocast if mixed else FirstOutput)(
        hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **small))
    )
    x = torch.randn((4, 3, 32, 32) if setting.small else (images, 3, 224, 224)).contiguous(memory_format=layout)
    return training(lambda _: (model.to(memory_format=layout), x), SGD, setting)


GPU_WORKLOADS = {
    "train-llama": Workload(
        "Two layers of Llama 8B, bfloat16, AdamW step, 4,096 tokens", llama_training, tolerance=REDUCED_TOLERANCE
    ),
    "decode-llama": Workload(
        "Four layers of Llama 8B, bfloat16, generate 64 tokens after 384", Decoding, tolerance=REDUCED_TOLERANCE
    ),
    "train-resnet-amp": Workload(
        "ResNet-50, autocast and channels-last, SGD step, 128 images",
        partial(resnet_training, 128, True),
        tolerance=REDUCED_TOLERANCE,
    ),
    "train-resnet-tf32": Workload(
        "ResNet-50, float32 with default switches, SGD step, 64 images",
        partial(resnet_training, 64, False),
        tolerance=REDUCED_TOLERANCE,
    ),
}
