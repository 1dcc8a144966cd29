"""The one list of what is known to fail. Each entry is a strict xfail: fixing it fails the test until it is removed."""

from typing import NamedTuple

import pytest
import torch

CUDA = ("cuda", "sim")
HOST = ("host",)
EVERY = CUDA + HOST


class Failure(NamedTuple):
    engines: tuple[str, ...]
    reason: str


# By the test's name, with its parameters.
KNOWN_FAILURES: dict[str, Failure] = {}


def mark_known_failures(items):
    for item in items:
        failure = KNOWN_FAILURES.get(item.name)
        if failure and torch.mydev.engine() in failure.engines:
            item.add_marker(pytest.mark.xfail(reason=failure.reason, strict=True))
