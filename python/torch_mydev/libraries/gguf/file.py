"""Where a GGUF file's tensors lie, checked against its size and each other, and reading them."""

import dataclasses
import math
import os
import struct

import gguf
import numpy as np
import torch
from transformers.integrations.gguf.reader import _read_metadata, _read_tensor_table

_CURE = "Download or convert the file again."
_CHUNK_BYTES = 1 << 18


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    path: str
    name: str
    type: gguf.GGMLQuantizationType
    shape: tuple[int, ...]
    start: int

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.shape, self.type)

    @property
    def end(self) -> int:
        return self.start + math.prod(self.byte_shape)

    def error(self, problem: str) -> ValueError:
        return tensor_error(self.path, self.name, problem)

    def read(self, device: torch.device | str = "cpu") -> torch.Tensor:
        """Its bytes. They pass through a small buffer, since a mapped file would count as memory a second time."""
        data = torch.empty(self.byte_shape, dtype=torch.uint8, device=device)
        buffer = np.empty(min(data.numel(), _CHUNK_BYTES), np.uint8)
        with open(self.path, "rb") as file:
            file.seek(self.start)
            for part in data.view(-1).split(_CHUNK_BYTES):
                if file.readinto(buffer[: len(part)].data) != len(part):
                    raise self.error("was cut off while the model was loading")
                part.copy_(torch.from_numpy(buffer[: len(part)]))
        return data


def tensor_error(path: str, name: str, problem: str) -> ValueError:
    return ValueError(f"{path}: the tensor '{name}' {problem}. {_CURE}")


def read_tensor_table(path: str) -> dict[str, StoredTensor]:
    size = os.path.getsize(path)
    entries, data_start, alignment = _read_header(path)
    tensors: dict[str, StoredTensor] = {}
    previous = None
    for name, shape, type_id, offset in sorted(entries, key=lambda entry: entry[3]):
        if name in tensors:
            raise tensor_error(path, name, "is listed twice")
        if type_id not in gguf.GGML_QUANT_SIZES:
            raise tensor_error(path, name, f"has type {type_id}, which this release of the gguf package does not know")
        tensor = StoredTensor(path, name, gguf.GGMLQuantizationType(type_id), shape or (1,), data_start + offset)
        if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[tensor.type][0]:
            raise tensor.error(f"has rows of {tensor.shape[-1]} values, which are not whole {tensor.type.name} blocks")
        if offset % alignment:
            raise tensor.error(f"has offset {offset}, which is no multiple of the file's alignment, {alignment}")
        if tensor.end > size:
            raise tensor.error(f"ends at byte {tensor.end}, but the file has only {size}")
        if previous and previous.end > tensor.start:
            raise previous.error(f"runs into '{name}'")
        tensors[name] = previous = tensor
    return tensors


def _read_header(path: str) -> tuple[list[tuple[str, tuple[int, ...], int, int]], int, int]:
    """The name, shape, type and offset of each tensor; where the offsets count from; and their alignment."""
    entries = []
    try:
        blob = np.memmap(path, np.uint8, "r") if os.path.getsize(path) else np.empty(0, np.uint8)
        metadata, count, position = _read_metadata(blob, path)
        for _ in range(count):
            entry, position = _read_tensor_table(blob, 1, position)
            entries += entry
    except (struct.error, OverflowError, UnicodeDecodeError) as error:
        place = f"after the tensor '{entries[-1][0]}'" if entries else "before its first tensor"
        raise ValueError(f"{path}: the header is cut off or damaged {place}. {_CURE}") from error
    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment <= 0:
        raise ValueError(f"{path}: general.alignment is {alignment!r}. {_CURE}")
    return entries, position + -position % alignment, alignment
