"""The statements of one thread, each placed as far out of its loops as its operands allow.

A thread runs a series of phases. A pointwise kernel has one; in a reduction, each pass over the row is one.

    row statements; row stores
    for each step along the row:            a group of kWidth neighbouring elements
        group statements                    vector loads
        for each lane of the group:
            lane statements; lane stores
        group stores                        vector stores

Where rows are neighbours in memory, the lanes may be rows instead. Then the phases between passes are one group each.
"""

import collections
import dataclasses
import enum
import itertools
from collections.abc import Callable, Hashable

import torch

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES


class Level(enum.IntEnum):
    """How often a value changes."""

    ROW = 0
    GROUP = 1
    LANE = 2


@dataclasses.dataclass(frozen=True)
class Value:
    text: str  # Needs no parentheses.
    dtype: torch.dtype
    level: Level = Level.ROW
    phase: int = 0


@dataclasses.dataclass
class Phase:
    statements: dict[Level, list[str]] = dataclasses.field(default_factory=lambda: {level: [] for level in Level})
    stores: dict[Level, list[str]] = dataclasses.field(default_factory=lambda: {level: [] for level in Level})

    def has_loop(self) -> bool:
        return any(self.statements[level] or self.stores[level] for level in (Level.GROUP, Level.LANE))


class Program:
    def __init__(self) -> None:
        self.phases: dict[int, Phase] = collections.defaultdict(Phase)
        self.phase = 0
        # Whether a thread's share of the row fits in registers, so that later phases need not load it again.
        self.persistent = False
        self.lanes_are_rows = False
        self._known: dict[Hashable, Value] = {}
        self._kept: dict[Value, str] = {}
        self._numbers = itertools.count()

    def new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def is_one_group(self, phase: int) -> bool:
        return self.lanes_are_rows and phase % 2 == 1

    def is_available(self, value: Value) -> bool:
        is_kept = self.persistent or self.is_one_group(value.phase)
        return value.level == Level.ROW or value.phase == self.phase or is_kept

    def use(self, value: Value) -> Value:
        """The value as the current phase names it."""
        if value.level == Level.ROW or value.phase >= self.phase:
            return value
        assert self.is_available(value), f"{value.text} has not outlived its loop"
        sizes, place = ("[kSteps][kWidth]", "[step][lane]") if self.persistent else ("[kWidth]", "[lane]")
        if value not in self._kept:
            name = self._kept[value] = self.new_name("kept")
            origin = self.phases[value.phase].statements
            origin[Level.ROW].append(f"{TYPE_NAMES[value.dtype]} {name}{sizes};")
            origin[Level.LANE].append(f"{name}{place} = {value.text};")
        return Value(f"{self._kept[value]}{place}", value.dtype, Level.LANE, self.phase)

    def remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gave for this key before, if that is still available."""
        if key not in self._known or not self.is_available(self._known[key]):
            self._known[key] = make()
        return self._known[key]

    def add(self, level: Level, statement: str, phase: int | None = None) -> None:
        self.phases[self.phase if phase is None else phase].statements[level].append(statement)

    def define(self, dtype: torch.dtype, template: str, *operands: Value) -> Value:
        """A variable that holds `template`, with the operands in place of its braces."""

        def make() -> Value:
            used = [self.use(operand) for operand in operands]
            level = max((operand.level for operand in used), default=Level.ROW)
            phase = max([self.phase, *(operand.phase for operand in used)])
            name = self.new_name("t")
            expression = template.format(*(operand.text for operand in used))
            # Not const: NVRTC looks through chains of const integers, in time that is exponential in their length.
            self.add(level, f"{TYPE_NAMES[dtype]} {name} = {expression};", phase)
            return Value(name, dtype, level, phase)

        return self.remember((dtype, template, operands), make)
