"""The C++ names and literals of PyTorch's dtypes, as csrc/cuda/kernels/types.cuh declares them."""

import functools
import math

import torch

TYPE_NAMES = {
    torch.bool: "bool",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.uint8: "uint8_t",
    torch.uint16: "uint16_t",
    torch.uint32: "uint32_t",
    torch.uint64: "uint64_t",
    torch.float8_e4m3fn: "Float8E4M3",
    torch.float8_e5m2: "Float8E5M2",
    torch.float8_e4m3fnuz: "Float8E4M3Fnuz",
    torch.float8_e5m2fnuz: "Float8E5M2Fnuz",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "float",
    torch.float64: "double",
}

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that arithmetic is done in."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def common_dtype(*dtypes: torch.dtype) -> torch.dtype:
    # Unlike torch.promote_types, this also takes the wide unsigned dtypes.
    def promote(a: torch.dtype, b: torch.dtype) -> torch.dtype:
        if {a, b} & {torch.uint16, torch.uint32, torch.uint64}:
            return max(a, b, key=lambda dtype: (dtype.is_floating_point, dtype.itemsize, not dtype.is_signed))
        return torch.promote_types(a, b)

    return functools.reduce(promote, dtypes)


def literal(number: bool | int | float, dtype: torch.dtype) -> str:
    """A C++ expression of exactly this compute dtype, which needs no parentheses."""
    name = TYPE_NAMES[dtype]
    if dtype == torch.bool:
        return "true" if number else "false"
    if not dtype.is_floating_point:
        number = int(number)
        if abs(number) >= 2**31:
            return f"{name}({number % 2**64:#x}ull)"
        return str(number) if dtype == torch.int32 and number >= 0 else f"{name}({number})"
    number = float(number)
    if math.isnan(number):
        return f"quiet_nan<{name}>()"
    if math.isinf(number) or (dtype == torch.float32 and abs(number) >= _FLOAT32_OVERFLOW):
        return f"highest<{name}>()" if number > 0 else f"lowest<{name}>()"
    if dtype == torch.float64:
        return f"({number!r})" if math.copysign(1, number) < 0 else repr(number)
    # A float literal that underflows is an error in C++; a conversion is not.
    return f"{number!r}f" if number > 1e-37 else f"float({number!r})"
