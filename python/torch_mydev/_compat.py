"""What differs between the supported versions of PyTorch. Importing this imports nothing heavy."""

import functools
import re
from typing import Any

OLDEST_TESTED, NEWEST_TESTED = (2, 11), (2, 16)


def release(version: str) -> tuple[int, ...]:
    """(2, 17) for "2.17.0.dev20270101+cpu"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def tested_releases() -> str:
    return "torch_mydev is tested with PyTorch {}.{} to {}.{}".format(*OLDEST_TESTED, *NEWEST_TESTED)


def size_hint(size: Any) -> int:
    """While Inductor compiles: a likely value of a symbolic size, for choices that only affect speed."""
    from torch._inductor.virtualized import V

    sizes = V.graph.sizevars
    return (
        sizes.optimization_hint(size) if hasattr(sizes, "optimization_hint") else sizes.size_hint(size, fallback=8192)
    )


def inductor_setting(name: str) -> Any:
    """The value of a dotted name in Inductor's config, or None in a release that lacks it."""
    from torch._inductor import config

    return functools.reduce(lambda group, part: getattr(group, part, None), name.split("."), config)


def has_side_streams(scheduler: Any) -> bool:
    """Whether Inductor's graph switches streams. PyTorch 2.11 runs all of it on the current one."""
    return hasattr(scheduler, "_has_multi_stream_nodes") and scheduler._has_multi_stream_nodes()
