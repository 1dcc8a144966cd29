"""KL divergence from the float32 model, whose predictions lie in a file that llama-perplexity reads too.

As there, the second half of each passage counts, and tokens less likely than e^-16 do not.
"""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.language_models.models import making

_HEADER = struct.Struct("<8s3i")
_FLOOR = 16
_LEVELS = 65535


def _prediction_type(vocabulary: int) -> np.dtype:
    return np.dtype([("scale", "<f4"), ("lowest", "<f4"), ("levels", "<u2", vocabulary + vocabulary % 2)])


@torch.no_grad()
def _log_probabilities(model: Any, passage: torch.Tensor) -> torch.Tensor:
    logits = model(passage[None].to(model.device), logits_to_keep=len(passage) // 2).logits
    return logits[0, :-1].cpu().float().log_softmax(1)


def write_reference(path: Path, model: Any, passages: torch.Tensor) -> None:
    vocabulary = model.config.vocab_size
    with making(path) as unfinished, unfinished.open("wb") as file:
        file.write(_HEADER.pack(b"_logits_", passages.shape[1], vocabulary, len(passages)))
        file.write(passages.int().numpy().tobytes())
        for passage in passages:
            values = _log_probabilities(model, passage).numpy()
            predictions = np.zeros(len(values), _prediction_type(vocabulary))
            predictions["scale"], predictions["lowest"] = _FLOOR / _LEVELS, values.max(1) - _FLOOR
            above = (values - predictions["lowest"][:, None]).clip(0)
            predictions["levels"][:, :vocabulary] = np.rint(above * (_LEVELS / _FLOOR))
            file.write(predictions.tobytes())


def mean_divergence(path: Path, model: Any) -> float:
    means = []
    with path.open("rb") as file:
        _, length, vocabulary, count = _HEADER.unpack(file.read(_HEADER.size))
        for passage in np.fromfile(file, "<i4", count * length).reshape(count, length):
            own = _log_probabilities(model, torch.from_numpy(passage).long()).numpy()
            stored = np.fromfile(file, _prediction_type(vocabulary), len(own))
            exact = stored["levels"][:, :vocabulary] * stored["scale"][:, None] + stored["lowest"][:, None]
            means.append((np.exp(exact) * (exact - own)).sum(1, where=exact > -_FLOOR, dtype=np.float64).mean())
    return float(np.mean(means))
