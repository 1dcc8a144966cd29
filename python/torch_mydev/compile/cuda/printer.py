"""Prints Inductor's index and size expressions as CUDA C++."""

from collections.abc import Callable
from typing import Any

import sympy
import torch
from sympy.printing.precedence import PRECEDENCE
from torch.utils._sympy.printers import ExprPrinter

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES, literal

_UNARY_PREFIX = "OpaqueUnaryFn_"


class IndexPrinter(ExprPrinter):
    """`symbol` gives the text of a symbol: of `integer_dtype`, or a double."""

    def __init__(self, integer_dtype: torch.dtype, symbol: Callable[[sympy.Symbol], str]) -> None:
        super().__init__()
        self._integer = TYPE_NAMES[integer_dtype]
        self._symbol = symbol

    def _print(self, expr: Any, **kwargs: Any) -> str:
        if (kind := type(expr).__name__).startswith(_UNARY_PREFIX):
            return self._real_call(kind.removeprefix(_UNARY_PREFIX), *expr.args)
        return super()._print(expr, **kwargs)

    def _atom(self, expr: sympy.Expr) -> str:
        return self.parenthesize(expr, PRECEDENCE["Atom"] - 0.5)

    def _call(self, function: str, *arguments: sympy.Expr) -> str:
        if not all(argument.is_integer for argument in arguments):
            return self._real_call(function, *arguments)
        return f"{function}<{self._integer}>({', '.join(map(self._print, arguments))})"

    def _real_call(self, function: str, *arguments: sympy.Expr) -> str:
        return f"{function}<double>({', '.join(map(self._print, arguments))})"

    def _rounded(self, function: str, expr: sympy.Expr) -> str:
        return f"{self._integer}({self._real_call(function, expr.args[0])})"

    def _print_Symbol(self, expr: sympy.Symbol) -> str:
        return self._symbol(expr)

    def _print_Integer(self, expr: sympy.Integer) -> str:
        return str(expr.p) if abs(expr.p) < 2**31 else literal(expr.p, torch.int64)

    def _print_Float(self, expr: sympy.Expr) -> str:
        return literal(float(expr), torch.float64)

    _print_Rational = _print_Infinity = _print_NegativeInfinity = _print_NaN = _print_Float

    def _print_BooleanTrue(self, expr: sympy.Expr) -> str:
        return "true"

    def _print_BooleanFalse(self, expr: sympy.Expr) -> str:
        return "false"

    def _print_Identity(self, expr: sympy.Expr) -> str:
        return self._atom(expr.args[0])

    def _print_FloorDiv(self, expr: sympy.Expr) -> str:
        if all(argument.is_integer and argument.is_nonnegative for argument in expr.args):
            return f"({self._atom(expr.args[0])} / {self._atom(expr.args[1])})"
        return self._call("floordiv", *expr.args)

    def _print_ModularIndexing(self, expr: sympy.Expr) -> str:
        number, divisor, modulus = map(self._atom, expr.args)
        return f"({number} % {modulus})" if divisor == "1" else f"({number} / {divisor} % {modulus})"

    def _print_PythonMod(self, expr: sympy.Expr) -> str:
        return self._call("remainder", *expr.args)

    _print_Mod = _print_PythonMod

    def _print_Min(self, expr: sympy.Expr) -> str:
        return self._call("minimum", expr.args[0], expr.func(*expr.args[1:]))

    def _print_Max(self, expr: sympy.Expr) -> str:
        return self._call("maximum", expr.args[0], expr.func(*expr.args[1:]))

    def _print_Abs(self, expr: sympy.Expr) -> str:
        return self._call("abs", *expr.args)

    def _print_Where(self, expr: sympy.Expr) -> str:
        return "({} ? {} : {})".format(*map(self._atom, expr.args))

    def _print_Piecewise(self, expr: sympy.Expr) -> str:
        *cases, (otherwise, _) = expr.args
        choices = "".join(f"{self._atom(condition)} ? {self._atom(value)} : " for value, condition in cases)
        return f"({choices}{self._atom(otherwise)})"

    def _print_Not(self, expr: sympy.Expr) -> str:
        return f"!{self._atom(expr.args[0])}"

    def _print_Pow(self, expr: sympy.Expr) -> str:
        if expr.exp.is_Integer and expr.exp > 0:
            return f"({'*'.join([self._atom(expr.base)] * int(expr.exp))})"
        return self._real_call("pow", *expr.args)

    def _print_PowByNatural(self, expr: sympy.Expr) -> str:
        return self._call("pow", *expr.args)

    def _print_FloatPow(self, expr: sympy.Expr) -> str:
        return self._real_call("pow", *expr.args)

    def _print_IntTrueDiv(self, expr: sympy.Expr) -> str:
        return self._real_call("truediv", *expr.args)

    _print_FloatTrueDiv = _print_IntTrueDiv

    def _print_ToFloat(self, expr: sympy.Expr) -> str:
        return f"double({self._print(expr.args[0])})"

    def _print_TruncToFloat(self, expr: sympy.Expr) -> str:
        return self._real_call("trunc", *expr.args)

    def _print_TruncToInt(self, expr: sympy.Expr) -> str:
        return self._rounded("trunc", expr)

    def _print_RoundToInt(self, expr: sympy.Expr) -> str:
        return self._rounded("round", expr)

    def _print_FloorToInt(self, expr: sympy.Expr) -> str:
        return self._rounded("floor", expr)

    def _print_CeilToInt(self, expr: sympy.Expr) -> str:
        return self._rounded("ceil", expr)

    _print_floor = _print_FloorToInt
    _print_ceiling = _print_CeilToInt

    def _print_RoundDecimal(self, expr: sympy.Expr) -> str:
        number, digits = expr.args
        return f"(round({self._atom(number)} * 1e{digits}) / 1e{digits})"
