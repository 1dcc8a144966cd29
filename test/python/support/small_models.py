"""Small, randomly initialised models. Each builder gives a module, and CPU inputs from which it computes a loss."""

import copy

import torch
import torch.nn.functional as F
import transformers as hf
from cpu_reference import noise
from torch import nn

VOCABULARY = 96
ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = {**ENCODER, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQUENCE_TO_SEQUENCE = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
    },
}


def tokens(length=12, seed=0):
    return torch.randint(3, VOCABULARY, (2, length), generator=torch.Generator().manual_seed(seed))


def text():
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[1, 9:] = 0
    return {"input_ids": tokens(), "attention_mask": mask, "labels": tokens(seed=1)}


def images(size=32):
    return {"pixel_values": noise(4, 3, size, size), "labels": torch.tensor([0, 1, 1, 0])}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = self.block(3, 8)
        self.middle = self.block(8, 16)
        self.bottom = self.block(16, 16)
        self.up = nn.ConvTranspose2d(32, 8, 2, stride=2)
        self.head = nn.Conv2d(16, 3, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU())

    def forward(self, image, classes):
        top = self.top(image)
        middle = self.middle(F.max_pool2d(top, 2))
        bottom = F.interpolate(self.bottom(F.avg_pool2d(middle, 2)), scale_factor=2, mode="bilinear")
        up = self.up(torch.cat([middle, bottom], 1))
        return {"loss": F.cross_entropy(self.head(torch.cat([top, up], 1)), classes)}


class LstmTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.lstm = nn.LSTM(16, 24, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(48, VOCABULARY)

    def forward(self, ids, labels):
        return {"loss": F.cross_entropy(self.head(self.lstm(self.embedding(ids))[0]).flatten(0, 1), labels.flatten())}


FAMILIES = {
    "gpt2": lambda: (
        hf.GPT2LMHeadModel(
            hf.GPT2Config(n_embd=32, n_layer=2, n_head=2, vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2)
        ),
        text(),
    ),
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=1)), text()),
    "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(**TEXT)), text()),
    "t5": lambda: (
        hf.T5ForConditionalGeneration(
            hf.T5Config(
                vocab_size=VOCABULARY, d_model=32, d_kv=16, d_ff=48, num_layers=1, num_heads=2, decoder_start_token_id=0
            )
        ),
        text(),
    ),
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, image_size=32, patch_size=8)), images()),
    "resnet": lambda: (
        hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])),
        images(),
    ),
    "whisper": lambda: (
        hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(**SEQUENCE_TO_SEQUENCE, num_mel_bins=8, max_source_positions=20)
        ),
        {"input_features": noise(2, 8, 40), "labels": tokens()},
    ),
    "unet": lambda: (UNet(), {"image": noise(2, 3, 16, 16), "classes": noise(2, 16, 16, dtype=torch.uint8).long() % 3}),
    "lstm": lambda: (LstmTagger(), {"ids": tokens(), "labels": tokens(seed=1)}),
}

# Each has ops and habits of its own: experts, state spaces, shifted windows, depthwise and audio convolutions.
OTHERS = {
    "mixtral": lambda: (
        hf.MixtralForCausalLM(hf.MixtralConfig(**TEXT, num_key_value_heads=1, num_local_experts=4)),
        text(),
    ),
    "mamba": lambda: (
        hf.MambaForCausalLM(hf.MambaConfig(vocab_size=VOCABULARY, hidden_size=16, state_size=4, num_hidden_layers=1)),
        text(),
    ),
    "swin": lambda: (
        hf.SwinForImageClassification(
            hf.SwinConfig(image_size=32, embed_dim=16, depths=[2, 1], num_heads=[2, 2], window_size=4)
        ),
        images(),
    ),
    "convnext": lambda: (
        hf.ConvNextForImageClassification(
            hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], layer_scale_init_value=1.0)
        ),
        images(),
    ),
    "wav2vec2": lambda: (
        hf.Wav2Vec2ForCTC(
            hf.Wav2Vec2Config(
                **TEXT,
                conv_dim=(8, 8),
                conv_stride=(4, 2),
                conv_kernel=(8, 3),
                num_conv_pos_embeddings=8,
                num_conv_pos_embedding_groups=2,
            )
        ),
        {"input_values": noise(2, 200), "labels": tokens(5)},
    ),
    "deberta": lambda: (
        hf.DebertaV2ForMaskedLM(
            hf.DebertaV2Config(**TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8)
        ),
        text(),
    ),
}


def build(name):
    """Nothing in the model is random, but batch norm and the LSTM are in training mode."""
    torch.manual_seed(0)
    model, inputs = (FAMILIES | OTHERS)[name]()
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm2d | nn.LSTM):
            module.train()
    return model, inputs


def loss_and_gradients(model, inputs, device, wrap=lambda model: model):
    """On a copy of the model; `wrap` may compile it. The results come back on the CPU."""
    model = copy.deepcopy(model).to(device)
    loss = wrap(model)(**{name: value.to(device) for name, value in inputs.items()})["loss"]
    assert loss.device.type == torch.device(device).type
    loss.backward()
    gradients = {name: weight.grad.cpu() for name, weight in model.named_parameters() if weight.grad is not None}
    return loss.detach().cpu(), gradients
