"""Sharing memory with other libraries, in both directions."""

from torch_mydev.interop._export import ExportedTensor, export
from torch_mydev.interop._import import as_tensor
from torch_mydev.interop._ragged import Ragged, from_awkward, to_awkward

__all__ = ["ExportedTensor", "Ragged", "as_tensor", "export", "from_awkward", "to_awkward"]
