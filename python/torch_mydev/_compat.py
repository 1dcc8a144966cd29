"""What differs between the supported versions of PyTorch. Importing this imports nothing heavy."""

from typing import Any


def size_hint(size: Any) -> int:
    """While Inductor compiles: a likely value of a symbolic size, for choices that only affect speed."""
    from torch._inductor.virtualized import V

    sizes = V.graph.sizevars
    return (
        sizes.optimization_hint(size) if hasattr(sizes, "optimization_hint") else sizes.size_hint(size, fallback=8192)
    )
