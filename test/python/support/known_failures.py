"""The one list of what is known to fail. Each entry is a strict xfail: fixing it fails the test until it is removed."""

from typing import NamedTuple

import pytest
import torch
from torch_mydev._compat import release

CUDA = ("cuda", "sim")
HOST = ("host",)
EVERY = CUDA + HOST


class Failure(NamedTuple):
    engines: tuple[str, ...]
    reason: str
    release: tuple[int, int] | None = None  # Of PyTorch, if only that one has it.


TIED = Failure(
    CUDA, "PyTorch leaves open which of equal values gives its index; the CPU's choice is an unstable sort's"
)
NAN_REFERENCE = Failure(CUDA, "The CPU gives only NaNs; ours is the float64 result rounded, which overflows")
WRONG_REFERENCE = Failure(EVERY, "The CPU's kernel ignores the strides of `out=`, and ours honours them")
CPU_WORDING = Failure(
    CUDA, "A bad `dim` raises `narrow`'s `IndexError`, where OpInfo expects the CPU kernel's assertion"
)
NO_CPU_KERNEL = Failure(HOST, "The host engine uses ATen's CPU kernel, and this release has none", (2, 11))
FORETOLD_DENSE = Failure(
    CUDA, "This release foretells contiguous results for real transforms, so compiled code copies ours", (2, 11)
)
REFUSED_BY_NAME = Failure(EVERY, "PyTorch traces 5-D bicubic sampling only for the devices that it names", (2, 16))

# By the test's name, with its parameters.
KNOWN_FAILURES: dict[str, Failure] = {
    "test_a_transform_has_the_strides_that_compiled_code_expects": FORETOLD_DENSE,
    "test_compiled_entry[nn.functional.grid_sample]": REFUSED_BY_NAME,
    "test_entry[kthvalue-int64]": TIED,
    "test_entry[matrix_exp-float16]": NAN_REFERENCE,
    "test_entry[mode-bfloat16]": TIED,
    "test_entry[mode-bool]": TIED,
    "test_entry[mode-float16]": TIED,
    "test_entry[mode-int64]": TIED,
    "test_entry[narrow_copy-bool]": WRONG_REFERENCE,
    "test_entry[narrow_copy-float32]": CPU_WORDING,
    "test_entry[narrow_copy-int64]": WRONG_REFERENCE,
    "test_entry[topk-bfloat16]": TIED,
    "test_entry[topk-int64]": TIED,
    "test_the_functional_form_of_a_float8_product_matches_the_cpu": NO_CPU_KERNEL,
}


def mark_known_failures(items):
    for item in items:
        failure = KNOWN_FAILURES.get(item.name)
        if (
            failure
            and torch.mydev.engine() in failure.engines
            and failure.release in (None, release(torch.__version__))
        ):
            item.add_marker(pytest.mark.xfail(reason=failure.reason, strict=True))
