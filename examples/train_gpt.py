"""Trains a small GPT on the bytes of a text file, with autocast and fused AdamW."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_mydev  # noqa: F401
from torch import nn
from tqdm import trange

BYTE_VALUES = 256
HEADS = 4


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, width: int, context: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTE_VALUES, width)
        self.positions = nn.Parameter(torch.zeros(context, width))
        self.layers = nn.Sequential(
            Block(width, dropout), Block(width, dropout), nn.LayerNorm(width), nn.Linear(width, BYTE_VALUES)
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.layers(self.embedding(ids) + self.positions)


def train(options: argparse.Namespace) -> list[float]:
    device = torch.device(options.device)
    torch.manual_seed(0)
    model = Gpt(options.width, options.context, options.dropout).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    windows = torch.tensor(list(options.text.read_bytes()), device=device).unfold(0, options.context + 1, 1)

    losses = []
    for _ in (progress := trange(options.steps)):
        batch = windows[torch.randint(len(windows), (options.batch,))]
        with torch.autocast(device.type, torch.bfloat16, enabled=not options.float32):
            loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=Path(__file__))
    parser.add_argument("--device", default="mydev")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--context", type=int, default=64)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--float32", action="store_true", help="turn autocast off")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    curve = train(parse())
    print(f"Loss: {curve[0]:.3f} at first, {curve[-1]:.3f} at the end")
