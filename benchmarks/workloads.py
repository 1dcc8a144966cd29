"""The work that is timed. Every side builds it from the same seed, and runs it as a user would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# "The quick brown fox jumps over the lazy dog, and then"
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 11, 290, 788]
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}

Step = Callable[[], Tensor]


@dataclass(frozen=True)
class Setting:
    device: str
    pretrained: bool
    compiled: bool
    # For a rehearsal on the simulator.
    small: bool = False

    def place(self, model: nn.Module) -> Any:
        model = model.to(self.device)
        if self.compiled:
            model.forward = torch.compile(model.forward)  # type: ignore[method-assign]
        return model


# Makes a model and its input on the CPU, with or without pretrained weights.
Source = Callable[[bool], tuple[nn.Module, Tensor]]


class FirstOutput(nn.Module):
    """A transformers model as a function from one tensor to one tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


def transformers() -> Any:
    """Imported on demand: it takes seconds."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def distilgpt2(pretrained: bool, **options: Any) -> Any:
    hf = transformers()
    if pretrained:
        return hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", **NO_DROPOUT, **options)
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, **NO_DROPOUT, **options))


def gpt2(batch: int, pretrained: bool) -> tuple[nn.Module, Tensor]:
    return FirstOutput(distilgpt2(pretrained, use_cache=False)), torch.randint(50000, (batch, 128))


def resnet(batch: int, pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    kind = hf.ResNetForImageClassification
    model = kind.from_pretrained("microsoft/resnet-50") if pretrained else kind(hf.ResNetConfig(num_labels=1000))
    for name, parameter in model.named_parameters():
        # With random branches at full strength, training is chaotic: stock PyTorch's third loss is 1% from float64's.
        if not pretrained and name.endswith("layer.2.normalization.weight"):
            nn.init.constant_(parameter, 0.1)
    return FirstOutput(model), torch.randn(batch, 3, 224, 224)


def bert(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    return FirstOutput(hf.BertModel(hf.BertConfig())), torch.randint(30000, (1, 128))


def vit(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    return FirstOutput(hf.ViTModel(hf.ViTConfig())), torch.randn(1, 3, 224, 224)


def calibrated(model: nn.Module, x: Tensor) -> tuple[nn.Module, Tensor]:
    """With random weights and unit statistics, a deep net's outputs shrink until no error in it would show."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.train()(torch.cat([x, torch.randn_like(x)]))
    return model, x


def mobilenet(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    model = hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000, tf_padding=False))
    return calibrated(FirstOutput(model), torch.randn(1, 3, 224, 224))


def convnext(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    model = hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5))
    return FirstOutput(model), torch.randn(1, 3, 224, 224)


class PaddedBatch(FirstOutput):
    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, attention_mask=x != 0)[0]


def minilm(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    is_token = torch.arange(32) < torch.linspace(8, 32, 16)[:, None]
    return PaddedBatch(hf.BertModel(config)), torch.randint(1, 30000, (16, 32)) * is_token


def whisper(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    hf = transformers()
    return FirstOutput(hf.WhisperModel(hf.WhisperConfig()).encoder), torch.randn(1, 80, 3000)


def mlp(_pretrained: bool) -> tuple[nn.Module, Tensor]:
    layers = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*layers), torch.randn(32, 64)


def inference(source: Source, setting: Setting) -> Step:
    model, x = source(setting.pretrained)
    return torch.no_grad()(partial(setting.place(model.eval()), x.to(setting.device)))


def training(source: Source, optimizer_for: Callable[..., torch.optim.Optimizer], setting: Setting) -> Step:
    model, x = source(setting.pretrained)
    model, x = setting.place(model.train()), x.to(setting.device)
    optimizer = optimizer_for(model.parameters())
    labels = torch.randint(10, (x.numel() if x.dtype == torch.int64 else len(x),)).to(setting.device)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def generation(setting: Setting) -> Step:
    model = setting.place(distilgpt2(setting.pretrained).eval())
    ids = torch.tensor([PROMPT]).to(setting.device)
    mask = torch.ones_like(ids)
    return partial(model.generate, ids, attention_mask=mask, max_new_tokens=32, do_sample=False, pad_token_id=0)


def tiny_add(setting: Setting) -> Step:
    x = torch.randn(8).to(setting.device)
    return lambda: x + x


def kernel(function: Callable[[Tensor, Tensor], Tensor], shapes: list[tuple[int, ...]], setting: Setting) -> Step:
    return partial(function, *(torch.randn(shape).to(setting.device) for shape in shapes))


@dataclass(frozen=True)
class Workload:
    title: str
    build: Callable[[Setting], Step]
    # A whole model, which can be compiled and counts towards the geometric mean.
    is_model: bool = True
    # Set if it can be exported to ONNX.
    exportable: Source | None = None
    # The work of one call, as in (2.1, "GFLOP"), if it is to be reported as a rate.
    work: tuple[float, str] | None = None
    # How far the sides' outputs may differ, as a share of the largest.
    tolerance: float = 1e-3


def inference_of(title: str, source: Source) -> Workload:
    return Workload(title, partial(inference, source), exportable=source)


def kernel_of(title: str, function: Any, shapes: list[tuple[int, ...]], count: int, unit: str) -> Workload:
    return Workload(title, partial(kernel, function, shapes), is_model=False, work=(count / 1e9, unit))


ADAMW = partial(torch.optim.AdamW, lr=1e-5)
SGD = partial(torch.optim.SGD, lr=1e-4, momentum=0.9)

FLOAT32_WORKLOADS = {
    "generate": Workload("distilgpt2, generate 32 tokens", generation),
    "resnet": inference_of("ResNet-50, 1 image", partial(resnet, 1)),
    "add": Workload("x + x, 8 elements", tiny_add, is_model=False),
    "prefill": inference_of("distilgpt2, prefill 128 tokens", partial(gpt2, 1)),
    "resnet8": inference_of("ResNet-50, 8 images", partial(resnet, 8)),
    "mobilenet": inference_of("MobileNetV2, 1 image", mobilenet),
    "convnext": inference_of("ConvNeXt-T, 1 image", convnext),
    "minilm": inference_of("MiniLM-L6, 16 sentences padded to 32 tokens", minilm),
    "bert": inference_of("BERT-base, 128 tokens", bert),
    "vit": inference_of("ViT-B/16, 1 image", vit),
    "whisper": inference_of("Whisper-tiny encoder, 30 s", whisper),
    "train-gpt2": Workload("distilgpt2, AdamW step, 2 x 128 tokens", partial(training, partial(gpt2, 2), ADAMW)),
    "train-resnet": Workload("ResNet-50, SGD step, 4 images", partial(training, partial(resnet, 4), SGD)),
    "train-mlp": Workload("Small MLP, SGD step, batch 32", partial(training, mlp, SGD)),
    "gemm": kernel_of("GEMM, 1024 cubed", F.linear, [(1024, 1024), (1024, 1024)], 2 * 1024**3, "GFLOP"),
    "gemv": kernel_of("GEMV, 1 row by 256 MiB", F.linear, [(1, 1024), (65536, 1024)], 2**28, "GB"),
    "conv": kernel_of(
        "Convolution, 3x3, 128 channels, 28x28",
        partial(F.conv2d, padding=1),
        [(1, 128, 28, 28), (128, 128, 3, 3)],
        2 * 9 * (128 * 28) ** 2,
        "GFLOP",
    ),
    "attention": kernel_of(
        "Attention, 6 heads, 1500 tokens",
        lambda query, key: F.scaled_dot_product_attention(query, key, key),
        [(1, 6, 1500, 64)] * 2,
        4 * 6 * 64 * 1500**2,
        "GFLOP",
    ),
}
