"""Turns index expressions into code, and finds those that a whole group of lanes can serve with one access."""

from typing import TYPE_CHECKING, Any, NamedTuple

import sympy
import torch
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, Identity, ModularIndexing

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES
from torch_mydev.compile.cuda.printer import IndexPrinter
from torch_mydev.compile.cuda.program import Level, Value

if TYPE_CHECKING:
    from torch_mydev.compile.cuda.kernel import CudaKernel

VECTOR_WIDTH = 4  # As in generated.cuh.


class Index(NamedTuple):
    """An expression in the loops' symbols, with the values of the symbols that stand for loaded indices."""

    expression: sympy.Expr
    indirect: tuple[tuple[sympy.Symbol, Value], ...]


class Indexer:
    def __init__(self, kernel: "CudaKernel") -> None:
        self._kernel = kernel
        self._program = kernel.program
        self._indirect: dict[sympy.Symbol, Value] = {}
        self._symbols: dict[Value, sympy.Symbol] = {}
        self._defined: set[tuple[str, int]] = set()
        # Sizes that must turn out to be multiples of the width; if one does not, the kernel runs a lane at a time.
        self.assumed_multiples: dict[sympy.Expr, None] = {}

    def symbol_for(self, value: Value) -> sympy.Symbol:
        if value not in self._symbols:
            symbol = self._symbols[value] = sympy_index_symbol(self._program.new_name("tmp"))
            self._indirect[symbol] = value
        return self._symbols[value]

    def prepare(self, expression: sympy.Expr | int) -> Index:
        prepared = self._kernel.prepare_indexing(sympy.sympify(expression))
        symbols = sorted(prepared.free_symbols & self._indirect.keys(), key=str)
        return Index(prepared, tuple((symbol, self._indirect[symbol]) for symbol in symbols))

    def code(self, index: Index, dtype: torch.dtype | None = None, *, of_group: bool = False) -> Value:
        """The index in the arithmetic of `dtype`: for each lane, or `of_group` for the first."""
        dtype = dtype or self._kernel.address_dtype
        used = []

        def symbol_text(symbol: sympy.Symbol) -> str:
            value = self._symbol(symbol, index, of_group)
            used.append(value)
            is_ready = value.dtype in (dtype, torch.float64)
            return value.text if is_ready else f"{TYPE_NAMES[dtype]}({value.text})"

        text = IndexPrinter(dtype, symbol_text).doprint(index.expression)
        level = max((value.level for value in used), default=Level.ROW)
        phase = max([self._program.phase, *(value.phase for value in used)])
        return Value(text if index.expression.is_Atom else f"({text})", dtype, level, phase)

    def size_code(self, size: sympy.Expr | int, dtype: torch.dtype | None = None) -> str:
        return self.code(Index(V.graph.sizevars.simplify(sympy.sympify(size)), ()), dtype).text

    def is_contiguous(self, index: Index) -> bool:
        """Whether a group's lanes address one aligned vector. If so, what that takes of the sizes is assumed."""
        expression = sympy.expand(index.expression.replace(Identity, lambda inner: inner))
        entries = self._kernel.range_tree_nodes
        symbols = sorted(expression.free_symbols & entries.keys(), key=str)
        along = [entries[symbol] for symbol in symbols if entries[symbol].root is self._kernel.vector_axis]
        innermost = [entry.symbol() for entry in along if entry.divisor == 1]
        if len(innermost) != 1 or not all(map(self.suits_groups, along)):
            return False
        start = expression - innermost[0]
        if start.has(innermost[0]) or any(self._program.use(value).level == Level.LANE for _, value in index.indirect):
            return False
        variables = [*symbols, *(symbol for symbol, _ in index.indirect)]
        strides = [term.as_independent(*variables, as_Add=False)[0] for term in sympy.Add.make_args(start)]
        if not all(map(_may_be_multiple, strides)):
            return False
        for stride in strides:
            self.assume_multiple(stride)
        return True

    def assume_multiple(self, size: sympy.Expr) -> None:
        if not V.graph.sizevars.statically_known_multiple_of(size, VECTOR_WIDTH):
            self.assumed_multiples[size] = None

    def _symbol(self, symbol: sympy.Symbol, index: Index, of_group: bool) -> Value:
        if symbol in self._indirect:
            return self._program.use(dict(index.indirect)[symbol])
        if entry := self._kernel.range_tree_nodes.get(symbol):
            return self._loop_variable(entry, of_group)
        return Value(self._kernel.args.size(symbol), torch.int64 if symbol.is_integer else torch.float64)

    def suits_groups(self, entry: Any) -> bool:
        """Whether the loop variable can be the same for all of a group, or count along with its lanes."""
        return _may_be_multiple(_period(entry))

    def _loop_variable(self, entry: Any, of_group: bool) -> Value:
        kernel, root = self._kernel, entry.root
        position = "r" if root.is_reduction else "x"
        counts_lanes = False
        if root is kernel.vector_axis and self.suits_groups(entry):
            self.assume_multiple(_period(entry))
            level, counts_lanes = Level.GROUP, entry.divisor == 1 and not of_group
        elif root is kernel.vector_axis:
            level, position = Level.LANE, f"({position} + lane)"
        else:
            level = Level.GROUP if root.is_reduction else Level.ROW

        # Cheaper to work out again in each phase than to keep.
        phase = 0 if level == Level.ROW else self._program.phase
        if (entry.name, phase) not in self._defined:
            self._defined.add((entry.name, phase))
            position += "" if entry.divisor == 1 else f" / {self.size_code(entry.divisor)}"
            position += f" % {self.size_code(entry.length)}" if _wraps(entry) else ""
            self._program.add(level, f"const {TYPE_NAMES[kernel.address_dtype]} {entry.name} = {position};", phase)
        if counts_lanes:
            return Value(f"({entry.name} + lane)", kernel.address_dtype, Level.LANE, phase)
        return Value(entry.name, kernel.address_dtype, level, phase)


def _wraps(entry: Any) -> bool:
    expression = entry.expr
    return not (expression.is_Symbol or isinstance(expression, FloorDiv)) or expression.has(ModularIndexing)


def _period(entry: Any) -> sympy.Expr:
    """A loop variable jumps only at multiples of this. Zero: never."""
    if entry.divisor != 1:
        return sympy.sympify(entry.divisor)
    return sympy.sympify(entry.length if _wraps(entry) else 0)


def _may_be_multiple(size: sympy.Expr) -> bool:
    return size % VECTOR_WIDTH == 0 if size.is_number else bool(size.is_integer)
