"""Values with one part for each replica."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch


def _device_of(value: object) -> torch.device:
    tensor = next(value.parameters(), None) if isinstance(value, torch.nn.Module) else value
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"A replica holds a {type(value).__name__}, which is on no device. Name the devices instead.")
    return tensor.device


class PerReplica:
    """A value that may differ from replica to replica."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)
        if not self.values:
            raise ValueError(f"{type(self).__name__}(): 'values' is empty. Pass one value for each replica.")

    @property
    def devices(self) -> tuple[torch.device, ...]:
        """The device of each replica's tensor or module."""
        return tuple(map(_device_of, self.values))

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, replica: int) -> Any:
        return self.values[replica]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.values)})"


class Mirrored(PerReplica):
    """Equal copies of one value."""
