"""The one list of what is known to fail. Each entry is a strict xfail: fixing it fails the test until it is removed."""

from typing import NamedTuple

CUDA = ("cuda", "sim")
HOST = ("host",)
EVERY = CUDA + HOST


class Failure(NamedTuple):
    engines: tuple[str, ...]
    reason: str


# By the test's name, with its parameters.
KNOWN_FAILURES: dict[str, Failure] = {}
