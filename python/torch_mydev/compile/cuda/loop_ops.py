"""The ops of Inductor's loop bodies that know about memory and loops: loads, stores, checks and reductions."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch._inductor.utils import generate_assert
from torch._inductor.virtualized import V

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES, compute_dtype
from torch_mydev.compile.cuda.indexing import Index
from torch_mydev.compile.cuda.math_ops import MathOps, Operand
from torch_mydev.compile.cuda.program import Level, Value

if TYPE_CHECKING:
    from torch_mydev.compile.cuda.kernel import CudaKernel

_COMBINERS = {"sum": "Sum", "prod": "Prod", "xor_sum": "XorSum", "max": "Max", "min": "Min", "any": "Max"}
_COMBINERS |= {"argmax": "ArgMax", "argmin": "ArgMin", "welford_reduce": "Welford", "welford_combine": "Welford"}


@dataclasses.dataclass
class _Store:
    buffer: str
    pointer: str
    index: Index
    value: Value
    guards: list[Value]
    is_atomic: bool
    is_per_row: bool
    phase: int


class LoopOps(MathOps):
    def __init__(self, kernel: "CudaKernel") -> None:
        super().__init__(kernel.program)
        self._kernel = kernel
        self._indexer = kernel.indexer
        self._masks: list[Value] = []
        self._passed_checks: list[Value] = []
        self._validity: dict[Value, Value] = {}
        self._stored: dict[str, Value] = {}
        self._stores: list[_Store] = []
        self._reduced: dict[Any, Any] = {}
        self.vector_pointers: set[str] = set()
        # The kernel's ErrorSink parameters, by message. None stands for a bad index.
        self.sinks: dict[str | None, str] = {}

    def start_node(self) -> None:
        self._passed_checks.clear()

    def index_expr(self, expression: sympy.Expr, dtype: torch.dtype) -> Value:
        index = self._indexer.prepare(expression)
        code = self._indexer.code(index, torch.int32 if dtype == torch.int32 else torch.int64)
        return self.program.define(compute_dtype(dtype), "{}", code)

    value_expr = index_expr

    def masked(self, mask: Value, body: Callable[[], Operand | None], other: Operand) -> Value | None:
        """The body runs in any case, but touches no memory and reports no error where the mask is false."""
        self._masks.append(self.to_dtype(mask, torch.bool))
        result = body()
        self._masks.pop()
        return None if result is None else self.where(mask, result, other)

    def indirect_indexing(
        self, value: Operand, size: sympy.Expr, check: bool = True, wrap_neg: bool = True
    ) -> sympy.Symbol:
        index, limit = self.to_dtype(value, torch.int64), self.index_expr(size, torch.int64)
        if wrap_neg:
            index = self.program.define(torch.int64, "wrapped({}, {})", index, limit)
        if generate_assert(check):
            is_valid = self._check(f"check_index({{}}, {{}}, {self._sink(None)})", index, limit)
            index = self.program.define(torch.int64, "{} ? {} : 0", is_valid, index)
            self._validity[index] = is_valid
        return self._indexer.symbol_for(index)

    def check_bounds(self, expression: sympy.Expr, size: sympy.Expr, lower: bool, upper: bool) -> None:
        if lower or upper:
            index, limit = self.index_expr(expression, torch.int64), self.index_expr(size, torch.int64)
            self._passed_checks.append(self._check(f"check_index({{}}, {{}}, {self._sink(None)})", index, limit))

    def device_assert_async(self, condition: Value, message: str) -> None:
        self._check(f"check({{}}, {self._sink(message)})", self.to_dtype(condition, torch.bool))

    def _divide(self, function: str, a: Operand, b: Operand) -> Value:
        a, b = self._unify(a, b)
        if not b.dtype.is_floating_point and b not in self.nonzero_constants:
            self.device_assert_async(b, "ZeroDivisionError")
            b = self.where(b, b, 1)  # Or the compiler could assume that the check passes.
        return self._call(function, a, b)

    def _sink(self, message: str | None) -> str:
        return self.sinks.setdefault(message, f"error{len(self.sinks)}")

    def _check(self, template: str, *operands: Value) -> Value:
        """False where the check fails, and in threads that have no row."""
        unless_masked = "".join("!{} || " for _ in self._masks)
        template = f"active && ({unless_masked}{template})" if self._kernel.has_rows else unless_masked + template
        return self.program.define(torch.bool, template, *self._masks, *operands)

    def _guards(self, index: Index) -> list[Value]:
        validities = [self._validity[value] for _, value in index.indirect if value in self._validity]
        return [*self._masks, *self._passed_checks, *validities]

    def load_seed(self, name: str, offset: int) -> Value:
        return self.load(name, sympy.Integer(offset))

    def load(self, name: str, expression: sympy.Expr) -> Value:
        index = self._indexer.prepare(expression)
        if name in self._stored:
            if self.program.is_available(self._stored[name]) and not index.indirect:
                return self._stored[name]
            self._kernel.must_keep_buffers.add(name)
        guards = self._guards(index)
        return self.program.remember((name, index, *guards), lambda: self._load(name, index, guards))

    def _load(self, name: str, index: Index, guards: list[Value]) -> Value:
        pointer = self._kernel.args.input(name)
        dtype = compute_dtype(V.graph.get_dtype(name))
        if self._kernel.is_passed_by_value(name):
            return Value(f"load(&{pointer})", dtype)
        guards = [self.program.use(guard) for guard in guards]
        is_vector = self._is_vector(pointer, index, guards)
        offset = self._indexer.code(index, of_group=is_vector)
        level = max(value.level for value in (offset, *guards))
        phase = max(value.phase for value in (offset, *guards))
        conditions = ["active"] * (self._kernel.has_rows and level == Level.ROW) + [guard.text for guard in guards]

        variable = self.program.new_name("t")
        kind = f"Vector<{TYPE_NAMES[dtype]}, kWidth>" if is_vector else TYPE_NAMES[dtype]
        access = f"load_vector<{TYPE_NAMES[dtype]}, kWidth>" if is_vector else "load"
        access += f"({pointer} + {offset.text})"
        if conditions:
            access = f"{' && '.join(conditions)} ? {access} : {kind}()"
        self.program.add(level, f"const {'auto' if is_vector else kind} {variable} = {access};", phase)
        if is_vector:
            return Value(f"{variable}[lane]", dtype, Level.LANE, phase)
        return Value(variable, dtype, level, phase)

    def _is_vector(self, pointer: str, index: Index, guards: list[Value]) -> bool:
        is_vector = all(guard.level < Level.LANE for guard in guards) and self._indexer.is_contiguous(index)
        if is_vector:
            self.vector_pointers.add(pointer)
        return is_vector

    def store(self, name: str, expression: sympy.Expr, value: Operand, mode: str | None = None) -> None:
        assert mode in (None, "atomic_add"), mode
        is_per_row = self._kernel.has_rows and not self._kernel.inside_reduction
        value = self.to_dtype(value, compute_dtype(V.graph.get_dtype(name)))
        self._kernel.store_buffer_names.add(name)
        if mode is None:
            aliases = (
                self._kernel.current_node.get_output(name).get_mutations() if name in V.graph.name_to_buffer else ()
            )
            self._stored.update(dict.fromkeys((name, *aliases), value))
        if name not in V.graph.removed_buffers:
            index = self._indexer.prepare(expression)
            pointer, phase = self._kernel.args.output(name), max(self.program.phase, value.phase)
            self._stores.append(_Store(name, pointer, index, value, self._guards(index), bool(mode), is_per_row, phase))

    def store_reduction(self, name: str, expression: sympy.Expr, value: Value) -> None:
        self._kernel.inside_reduction = False
        self.store(name, expression, value)
        self._kernel.inside_reduction = True

    def write_stores(self) -> None:
        """Comes last, when it is known which buffers are never needed outside the kernel."""
        for store in self._stores:
            if store.buffer not in self._kernel.removed_buffers and store.buffer not in self._kernel.inplaced_to_remove:
                self.program.phase = store.phase
                self._write_store(store)

    def _write_store(self, store: _Store) -> None:
        stores = self.program.phases[store.phase].stores
        guards = [self.program.use(guard) for guard in store.guards]
        value = self.program.use(store.value)
        is_once = store.is_per_row and not self.program.lanes_are_rows
        is_vector = not (store.is_atomic or is_once) and self._is_vector(store.pointer, store.index, guards)
        target = f"{store.pointer} + {self._indexer.code(store.index, of_group=is_vector).text}"
        conditions = ["leader"] * store.is_per_row + [guard.text for guard in guards]
        prefix = f"if ({' && '.join(conditions)}) " if conditions else ""
        if is_vector:
            vector = self.program.new_name("result")
            self.program.add(Level.GROUP, f"Vector<{TYPE_NAMES[value.dtype]}, kWidth> {vector};")
            stores[Level.LANE].append(f"{vector}[lane] = {value.text};")
            stores[Level.GROUP].append(f"{prefix}store_vector({target}, {vector});")
        else:
            function = "atomic_add" if store.is_atomic else "store"
            stores[Level.ROW if is_once else Level.LANE].append(f"{prefix}{function}({target}, {value.text});")

    def reduction(self, dtype: torch.dtype, src_dtype: torch.dtype, kind: str, value: Any) -> Any:
        # Each output of a Welford reduction is a node of its own, which asks for the whole of it.
        key = (dtype, kind, value)
        if key not in self._reduced:
            self._reduced[key] = self._reduce(dtype, compute_dtype(src_dtype), kind, value)
        return self._reduced[key]

    def _reduce(self, dtype: torch.dtype, source_dtype: torch.dtype, kind: str, value: Any) -> Any:
        program = self.program
        combiner = f"{_COMBINERS[kind]}<{TYPE_NAMES[source_dtype]}>"
        parts = value if isinstance(value, tuple) else (value,)
        element = ", ".join(program.use(self.to_dtype(part, source_dtype)).text for part in parts)
        position = "r" if program.lanes_are_rows else "r + lane"
        element = {
            "argmax": f"{{{element}, {position}}}",
            "argmin": f"{{{element}, {position}}}",
            "welford_combine": f"{{{element}}}",
        }.get(kind, element)

        states = program.new_name("total")
        count, state = ("kWidth", f"{states}[lane]") if program.lanes_are_rows else ("1", f"{states}[0]")
        program.add(Level.ROW, f"Totals<{combiner}, {count}> {states};")
        if kind == "welford_reduce":
            batch = program.new_name("batch")
            program.add(Level.GROUP, f"{TYPE_NAMES[source_dtype]} {batch}[kWidth];")
            program.add(Level.LANE, f"{batch}[lane] = {element};")
            program.phases[program.phase].stores[Level.GROUP].append(f"{states}.add({batch});")
        else:
            program.add(Level.LANE, f"{state} = {combiner}::combine({state}, {element});")
        program.add(Level.ROW, f"{states}.reduce(team);", program.phase + 1)

        def result(member: str, member_dtype: torch.dtype = source_dtype) -> Value:
            level = Level.LANE if program.lanes_are_rows else Level.ROW
            return self.to_dtype(Value(state + member, member_dtype, level, program.phase + 1), compute_dtype(dtype))

        if kind.startswith("welford"):
            return result(".mean"), result(".m2"), result(".count")
        return result(".index", torch.int64) if kind.startswith("arg") else result("")
