"""bitsandbytes chooses kernels by device type, and its default ones expand 4-bit weights for every product."""

import functools
import importlib
import inspect
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from torch_mydev.patches import Function, extend


@functools.cache
def _codebook(quant_type: str, device: torch.device) -> Tensor:
    code: Tensor = importlib.import_module("bitsandbytes.functional").get_4bit_type(quant_type, device="cpu")
    return code.to(device)


def _dequantize_4bit(
    A: Tensor, absmax: Tensor, blocksize: int, quant_type: str, shape: Sequence[int], dtype: torch.dtype
) -> object:
    return torch.ops.mydev._dequantize_4bit.default(A, absmax, _codebook(quant_type, A.device), blocksize, shape, dtype)


def _gemv_4bit(A: Tensor, B: Tensor, shapeB: Sequence[int], absmax: Tensor, code: Tensor, blocksize: int) -> object:
    return torch.ops.mydev._linear_4bit.default(A, B, absmax, code, blocksize, shapeB)


def _gemm_4bit(
    A: Tensor,
    B: Tensor,
    shapeB: Sequence[int],
    absmax: Tensor,
    blocksize: int,
    quant_type: str,
    bias: Tensor | None = None,
    absmax_8bit: Tensor | None = None,
    absmax_code: Tensor | None = None,
    absmax_offset: Tensor | None = None,
) -> object:
    code = _codebook(quant_type, B.device)
    return torch.ops.mydev._linear_4bit.default(
        A, B, absmax, code, blocksize, shapeB, bias, absmax_8bit, absmax_code, absmax_offset
    )


def _register(*kernels: Function) -> None:
    """Gives each kernel to the op of its name, if this release has one."""
    for kernel in kernels:
        if op := getattr(torch.ops.bitsandbytes, kernel.__name__.removeprefix("_"), None):
            schema = op.default._schema
            if [argument.name for argument in schema.arguments] != list(inspect.signature(kernel).parameters):
                raise TypeError(f"the op is now {schema}")
            torch.library.register_kernel(op.default, "mydev", kernel)


@extend("bitsandbytes._ops", feature="products with packed NF4 and FP4 weights")
def _(module: ModuleType) -> None:
    _register(_dequantize_4bit, _gemv_4bit, _gemm_4bit)
