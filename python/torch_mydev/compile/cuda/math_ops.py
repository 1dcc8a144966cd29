"""Inductor's scalar ops. Most are calls of the device function of the same name, which eager kernels call too."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES, common_dtype, compute_dtype, literal
from torch_mydev.compile.cuda.program import Program, Value

Operand = Value | bool | int | float

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_OPERATORS = {"and_": "&", "or_": "|", "xor": "^", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PREDICATES = {"isnan", "isinf", "signbit", "logical_not", "logical_and", "logical_or", "logical_xor"}
# These keep the common dtype of their operands; every other function works on floating ones.
_EXACT_FUNCTIONS = {"abs", "sign", "relu", "minimum", "maximum", "floor", "ceil", "trunc", "round"}
_EXACT_FUNCTIONS |= {"pow", "bitwise_not", "bitwise_left_shift", "bitwise_right_shift"}
_DIVISIONS = {"floordiv", "truncdiv", "fmod", "remainder"}
_SYNONYMS = {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift", "mod": "fmod", "div_rn": "truediv"}
_REAL_FUNCTIONS = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "sigmoid"}
_REAL_FUNCTIONS |= {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
_REAL_FUNCTIONS |= {"erf", "erfc", "erfinv", "lgamma", "atan2", "hypot", "copysign", "nextafter", "truediv"}
SPECIAL_FUNCTIONS = {"airy_ai", "digamma", "erfcx", "i0", "i0e", "i1", "i1e", "log_ndtr", "ndtri", "zeta"}
SPECIAL_FUNCTIONS |= {"igamma", "igammac", "ndtr", "polygamma"}
SPECIAL_FUNCTIONS |= {f"bessel_{kind}{order}" for kind in "jy" for order in "01"} | {"spherical_bessel_j0"}
SPECIAL_FUNCTIONS |= {f"{kind}{order}" for kind in ("modified_bessel_i", "modified_bessel_k") for order in "01"}
_ROUNDINGS = {f"{rounding}_to_int": rounding for rounding in ("floor", "ceil", "trunc", "round")}
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}


class MathOps:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.headers = {"generated.cuh"}
        self.nonzero_constants: set[Value] = set()

    def __getattr__(self, name: str) -> Callable[..., Value]:
        name = _SYNONYMS.get(name, name)
        if name in _ARITHMETIC:
            return functools.partial(self._compute, f"{{}} {_ARITHMETIC[name]} {{}}")
        if name in _OPERATORS:
            return functools.partial(self._apply, f"{{}} {_OPERATORS[name]} {{}}")
        if name in _COMPARISONS:
            return functools.partial(self._apply, f"{{}} {_COMPARISONS[name]} {{}}", result=torch.bool)
        if name in _PREDICATES:
            return functools.partial(self._call, name, result=torch.bool)
        if name in _EXACT_FUNCTIONS:
            return functools.partial(self._call, name)
        if name in _DIVISIONS:
            return functools.partial(self._divide, name)
        if name in _REAL_FUNCTIONS:
            return functools.partial(self._call, name, floating=True)
        if name in SPECIAL_FUNCTIONS:
            self.headers.add("special.cuh")
            return functools.partial(self._call, name, floating=True)
        if name in _ROUNDINGS:
            return lambda x, dtype: self.to_dtype(self._call(_ROUNDINGS[name], x), dtype)
        raise AttributeError(f"Kernels generated for mydev have no op '{name}'.")

    def constant(self, value: bool | int | float, dtype: torch.dtype) -> Value:
        constant = Value(literal(value, compute_dtype(dtype)), compute_dtype(dtype))
        if value != 0:
            self.nonzero_constants.add(constant)
        return constant

    def identity(self, x: Value) -> Value:
        return x

    def to_dtype(self, x: Operand, dtype: torch.dtype, src_dtype: Any = None, use_compute_types: bool = True) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        conversion = f"cast<{TYPE_NAMES[dtype]}>({{}})"
        # A narrow dtype rounds, as it would in an eager op.
        widening = "" if compute_dtype(dtype) == dtype else ".to_float()"
        return self.program.define(compute_dtype(dtype), conversion + widening, x)

    def to_dtype_bitcast(self, x: Value, dtype: torch.dtype, src_dtype: torch.dtype) -> Value:
        bits = f"same_bits<{TYPE_NAMES[dtype]}>(cast<{TYPE_NAMES[src_dtype]}>({{}}))"
        return self.program.define(compute_dtype(dtype), f"cast<{TYPE_NAMES[compute_dtype(dtype)]}>({bits})", x)

    def where(self, condition: Operand, a: Operand, b: Operand) -> Value:
        a, b = self._unify(a, b)
        return self.program.define(a.dtype, "{} ? {} : {}", self.to_dtype(condition, torch.bool), a, b)

    def neg(self, x: Operand) -> Value:
        return self._compute("-{}", x)

    def square(self, x: Operand) -> Value:
        return self._compute("{} * {}", x, x)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        operands = self._unify(a, b, c)
        return self._compute("::fma({}, {}, {})" if operands[0].dtype.is_floating_point else "{} * {} + {}", *operands)

    def mul_rn(self, a: Operand, b: Operand) -> Value:
        a, b = self._unify(a, b)
        unfused = {torch.float32: "__fmul_rn({}, {})", torch.float64: "__dmul_rn({}, {})"}
        return self._compute(unfused.get(a.dtype, "{} * {}"), a, b)

    def int_truediv(self, a: Operand, b: Operand) -> Value:
        return self._call("truediv", self.to_dtype(a, torch.float64), b)

    def ldexp(self, x: Value, exponent: Operand) -> Value:
        return self.program.define(x.dtype, "::ldexp({}, {})", x, self.to_dtype(exponent, torch.int32))

    def frexp(self, x: Value) -> tuple[Value, Value]:
        return self._call("mantissa_of", x), self._call("exponent_of", x, result=torch.int32)

    def rand(self, seed: Value, offset: Value) -> Value:
        return self._draw("rand", torch.float32, seed, offset)

    def randn(self, seed: Value, offset: Value) -> Value:
        return self._draw("randn", torch.float32, seed, offset)

    def randint64(self, seed: Value, offset: Value, low: Operand, high: Operand) -> Value:
        return self._draw("randint64", torch.int64, seed, offset, low, high)

    def _draw(self, function: str, dtype: torch.dtype, *operands: Operand) -> Value:
        self.headers.add("philox.cuh")
        return self._call(function, *(self.to_dtype(operand, torch.int64) for operand in operands), result=dtype)

    def _divide(self, function: str, a: Operand, b: Operand) -> Value:
        return self._call(function, a, b)

    def _unify(self, *operands: Operand, floating: bool = False) -> list[Value]:
        """The operands in their common dtype. A bare number counts only by its kind, as in PyTorch."""
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Value)]
        numbers = [_NUMBER_DTYPES[type(operand)] for operand in operands if not isinstance(operand, Value)]
        dtype = common_dtype(*(dtypes or numbers))
        if not dtype.is_floating_point and (floating or torch.float32 in numbers):
            dtype = torch.float32
        elif dtype == torch.bool and torch.int64 in numbers:
            dtype = torch.int64
        return [self.to_dtype(operand, dtype) for operand in operands]

    def _apply(
        self, template: str, *operands: Operand, result: torch.dtype | None = None, floating: bool = False
    ) -> Value:
        values = self._unify(*operands, floating=floating)
        return self.program.define(result or values[0].dtype, template, *values)

    def _compute(self, template: str, *operands: Operand) -> Value:
        """Integers go through an unsigned type, since the compiler assumes that signed ones never wrap around."""
        values = self._unify(*operands)
        if not (dtype := values[0].dtype).is_floating_point:
            template = template.replace("{}", "uint64_t({})" if dtype.itemsize == 8 else "uint32_t({})")
        return self.program.define(dtype, template, *values)

    def _call(self, function: str, *operands: Operand, **options: Any) -> Value:
        return self._apply(f"{function}({', '.join('{}' for _ in operands)})", *operands, **options)
