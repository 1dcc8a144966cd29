"""One fused group of Inductor's nodes, as the body of a CUDA kernel."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
import torch
from torch._inductor.codegen.common import CodeGen
from torch._inductor.codegen.simd import SIMDKernel
from torch._inductor.codegen.simd_kernel_features import EnableReduction
from torch._inductor.utils import IndentedBuffer, sympy_subs
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, Identity
from torch.utils._sympy.symbol import SymT, symbol_is_type

from torch_mydev._compat import size_hint
from torch_mydev.compile.cuda import teams
from torch_mydev.compile.cuda.dtypes import TYPE_NAMES
from torch_mydev.compile.cuda.indexing import VECTOR_WIDTH, Indexer
from torch_mydev.compile.cuda.loop_ops import LoopOps
from torch_mydev.compile.cuda.program import Level, Phase, Program

# With fewer rows, a thread for each vector of them would leave too few blocks.
_FEWEST_ROWS_IN_VECTORS = 1024
_STEPS_IN_FLIGHT = 4


class CudaKernel(SIMDKernel):
    """Inductor's base class splits the loops and collects the arguments; the ops are ours alone."""

    def __init__(self, tiling: dict[str, sympy.Expr], **options: Any) -> None:
        super().__init__(tiling, **options)
        self.has_rows = self.features.is_reduction()
        self.address_dtype = self.features.select_index_dtype()
        self.count = self.numels["x"]  # Of elements, or of rows.
        self.row_length = self.range_trees[-1].numel if self.has_rows else sympy.S.One
        self.vector_axis = self.range_trees[-1 if self.has_rows else 0]
        self._team_kind = "row"
        self._team_size: int | None = None  # None if it depends on dynamic sizes.
        self.program = Program()
        self.indexer = Indexer(self)
        self.ops = LoopOps(self)

    def __enter__(self) -> "CudaKernel":
        CodeGen.__enter__(self)
        self.exit_stack.enter_context(V.set_ops_handler(self.ops))
        self.exit_stack.enter_context(V.set_kernel_handler(self))
        return self

    @contextlib.contextmanager
    def set_current_node(self, node: Any) -> Iterator[None]:
        self.current_node = node
        self.ops.start_node()
        yield

    def dtype_to_str(self, dtype: torch.dtype) -> str:
        return TYPE_NAMES[dtype]

    def is_passed_by_value(self, buffer_name: str) -> bool:
        """A CPU scalar among device tensors is."""
        buffer = V.graph.get_buffer(buffer_name)
        if buffer.get_device().type != "cpu":
            return False
        if buffer.get_numel() != 1:
            raise NotImplementedError(f"A mydev kernel cannot read a CPU tensor of size {buffer.get_size()}.")
        return True

    def finalize_indexing(self, indices: Iterable[sympy.Expr]) -> None:
        """Lays threads along whichever of the two axes more accesses are contiguous in."""
        if not self.has_rows:
            return
        strides = [self._strides(index) for index in indices]
        if sum(x == 1 and r > 1 for x, r in strides) > sum(r == 1 and x > 1 for x, r in strides):
            self._team_kind, self.vector_axis = "column", None
        # A package has no Python to choose a size with as it runs.
        if self.row_length.is_number or V.graph.aot_mode:
            choose = getattr(teams, f"{self._team_kind}_team_size")
            self._team_size = choose(size_hint(self.count), size_hint(self.row_length))
        if self.row_length.is_number and self._team_size:
            self.program.persistent = bool(0 < self.row_length <= self._team_size * teams.MAX_PERSISTENT_SHARE)
        if self._team_kind == "column" and self._suits_vectors_of_rows():
            self.vector_axis = self.range_trees[0]
            self.program.lanes_are_rows, self.program.persistent = True, False
            if self._team_size:
                self._team_size = teams.column_team_size(
                    size_hint(self.count), size_hint(self.row_length), VECTOR_WIDTH
                )

    def _suits_vectors_of_rows(self) -> bool:
        schedule = self.features.node_schedule
        rereads = self.program.persistent and EnableReduction in schedule[:-1]
        entries = [entry for entry in self.range_tree_nodes.values() if entry.root is self.range_trees[0]]
        own_buffers = {name for node in self.features.scheduler_nodes() for name in node.get_buffer_names()}
        return (
            not rereads
            # Or a leader could overwrite what its team has yet to read.
            and own_buffers.issuperset(self.mutations)
            and size_hint(self.count) >= _FEWEST_ROWS_IN_VECTORS
            and size_hint(self.count) % VECTOR_WIDTH == 0
            and all(map(self.indexer.suits_groups, entries))
        )

    def _strides(self, index: sympy.Expr) -> tuple[int, int]:
        """How far the index moves from one row to the next, and along a row."""
        index = sympy_subs(index, {symbol: entry.expr for symbol, entry in self.range_tree_nodes.items()})
        index = index.replace(Identity, lambda inner: inner)
        x, r = (tree.index_sym() for tree in self.range_trees)
        origin = {symbol: 0 for symbol in index.free_symbols if symbol_is_type(symbol, SymT.INDIRECT)} | {x: 0, r: 0}

        def stride(axis: sympy.Symbol) -> int:
            return abs(size_hint(sympy_subs(index, origin | {axis: 1}) - sympy_subs(index, origin)))

        return stride(x), stride(r)

    def codegen_body(self) -> None:
        """Inductor calls this on each side of what comes between two passes over the row."""
        self.program.phase += 1

    def dynamic_team_size(self) -> str | None:
        """A Python expression for the kernel's `team_size` parameter, if it has one."""
        if not self.has_rows or self._team_size is not None:
            return None
        sizes = [*map(V.graph.wrapper_code.codegen_sizevar, (self.count, self.row_length))]
        sizes += [str(self._rows_of_a_team())] * self.program.lanes_are_rows
        return f"{self._team_kind}_team_size({', '.join(sizes)})"

    def block_count(self) -> str:
        """An expression in the wrapper's language."""
        if team_size := self.dynamic_team_size():
            count = V.graph.wrapper_code.codegen_sizevar(self.count)
            return f"-(-({count}) * {team_size} // {teams.BLOCK_THREADS * self._rows_of_a_team()})"
        per_block = self.count_per_block()
        return V.graph.wrapper_code.codegen_sizevar(FloorDiv(self.count + per_block - 1, per_block))

    def count_per_block(self) -> int:
        if self._team_size:
            return teams.BLOCK_THREADS // self._team_size * self._rows_of_a_team()
        return teams.BLOCK_THREADS * self._width()

    def _rows_of_a_team(self) -> int:
        return self._width() if self.program.lanes_are_rows else 1

    def _width(self) -> int:
        lies_along_rows = self.has_rows and not self.program.lanes_are_rows
        fits_rows = not lies_along_rows or not self.row_length.is_number or self.row_length % VECTOR_WIDTH == 0
        return VECTOR_WIDTH if self.ops.vector_pointers and fits_rows else 1

    def write_body(self, code: IndentedBuffer) -> None:
        """The statements of a block, whose number is in `block`."""
        self.ops.write_stores()
        integer, count = TYPE_NAMES[self.address_dtype], self.indexer.size_code(self.count)
        if not self.has_rows:
            header = f"for_each_group<{self._width()}, kAligned, {integer}>(block, {count}, {self._divisibility()}, "
            with _block(code, f"{header}[&]<int kWidth>({integer} x)", ");"):
                code.writelines(self.program.phases[0].statements[Level.ROW])
                _write_group(code, self.program.phases[0])
            return
        self.indexer.assume_multiple(self.count if self.program.lanes_are_rows else self.row_length)
        code.writeline(f"const {self._team_kind.title()}Team team({self._team_size or 'team_size'});")
        code.writeline(f"const {integer} length = {self.indexer.size_code(self.row_length)};")
        with _block(code, f"with_width<{self._width()}, kAligned>({self._divisibility()}, [&]<int kWidth>()", ");"):
            if not self.program.lanes_are_rows:
                self._write_rows(code, f"team.row<{integer}>(block)")
                return
            code.writeline(f"constexpr int kTurns = {self._width()} / kWidth;")
            code.writeline("#pragma unroll 1")
            with _block(code, "for (int turn = 0; turn < kTurns; ++turn)"):
                self._write_rows(code, f"team.row<{integer}>(block * kTurns + turn) * kWidth")

    def _write_rows(self, code: IndentedBuffer, first_row: str) -> None:
        code.writeline(f"const {TYPE_NAMES[self.address_dtype]} x = {first_row};")
        code.writeline(f"const bool active = x < {self.indexer.size_code(self.count)};")
        code.writeline("const bool leader = active && team.member == 0;")
        if self.program.persistent:
            code.writeline(f"constexpr int kSteps = ({self.row_length} - 1) / ({self._team_size} * kWidth) + 1;")
        for number, phase in sorted(self.program.phases.items()):
            self._write_pass(code, phase, self.program.is_one_group(number))

    def _divisibility(self) -> str:
        sizes = self.indexer.assumed_multiples if self._width() > 1 else ()
        return " && ".join(f"{self.indexer.size_code(size)} % {VECTOR_WIDTH} == 0" for size in sizes) or "true"

    def _write_pass(self, code: IndentedBuffer, phase: Phase, is_one_group: bool) -> None:
        code.writelines(phase.statements[Level.ROW])
        if phase.stores[Level.ROW] and self.mutations:
            code.writeline("__syncthreads();  // The whole team reads what its leader may overwrite.")
        code.writelines(phase.stores[Level.ROW])
        if not phase.has_loop():
            return
        integer = TYPE_NAMES[self.address_dtype]
        if is_one_group:
            with _block(code, "if (active)"):
                _write_group(code, phase)
        elif self.program.persistent:
            code.writeline("#pragma unroll")
            with _block(code, "for (int step = 0; step < kSteps; ++step)"):
                code.writeline(f"const {integer} r = (step * team.size + team.member) * kWidth;")
                code.writeline("if (!active || r >= length) continue;")
                _write_group(code, phase)
        else:
            width = "" if self.program.lanes_are_rows else " * kWidth"
            # A load cannot be moved ahead of a store that may be to the same memory.
            batch = 1 if phase.stores[Level.LANE] and self.mutations else _STEPS_IN_FLIGHT
            steps = f"team.member{width}, active ? length : 0, team.size{width}"
            with _block(code, f"for_each_step<{batch}, u{integer}>({steps}, [&]({integer} r)", ");"):
                _write_group(code, phase)


def _write_group(code: IndentedBuffer, phase: Phase) -> None:
    code.writelines(phase.statements[Level.GROUP])
    code.writeline("#pragma unroll")
    with _block(code, "for (int lane = 0; lane < kWidth; ++lane)"):
        code.writelines(phase.statements[Level.LANE] + phase.stores[Level.LANE])
    code.writelines(phase.stores[Level.GROUP])


@contextlib.contextmanager
def _block(code: IndentedBuffer, head: str, tail: str = "") -> Iterator[None]:
    code.writeline(f"{head} {{")
    with code.indent():
        yield
    code.writeline(f"}}{tail}")
