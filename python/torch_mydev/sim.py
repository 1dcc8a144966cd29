"""The simulator that stands in for the CUDA driver when MYDEV_ENGINE=sim."""

import contextlib
import ctypes
import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from torch_mydev.device import engine, synchronize

__all__ = ["Launch", "Line", "Report", "blas_counters", "counters", "library_path", "report"]


def library_path() -> str:
    """The simulator's shared library. It exports the driver API, so any driver program can load it."""
    return str(Path(__file__).parent / "lib" / "libmydev_sim.so")


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    library.mydevSimEndReport.restype = ctypes.c_char_p
    return library


def counters() -> dict[str, int]:
    """Running totals of the simulated work that has run, such as "launches" and "global_bytes_read"."""
    totals: dict[str, int] = {}
    name, value = ctypes.c_char_p(), ctypes.c_ulonglong()
    while _library().mydevSimCounter(len(totals), ctypes.byref(name), ctypes.byref(value)):
        totals[(name.value or b"").decode()] = value.value
    return totals


def blas_counters() -> dict[str, int]:
    """Running totals of the stand-in for cuBLASLt, which MYDEV_BLAS=cublaslt turns on."""
    totals = (ctypes.c_int64 * 3)()
    ctypes.CDLL(str(Path(library_path()).with_name("libmydev_sim_blas.so"))).mydevSimBlasCounters(totals)
    return dict(zip(("heuristics", "products", "live_objects"), totals, strict=True))


@dataclasses.dataclass(frozen=True)
class Line:
    """What one source line did to memory, over all the threads of a launch. Bytes are those of global memory."""

    source: str
    """Such as "helper.h:2, called from kernel.cu:17"."""
    bytes_read: int
    """In whole 32-byte sectors for each access of a warp, as if there were no caches."""
    least_read: int
    """The distinct bytes that were read."""
    bytes_written: int
    least_written: int
    bytes_used: int
    """How much of the sectors read and written their warps asked for."""
    bank_conflicts: int
    """Extra passes over the banks of shared memory."""
    registers: int
    """The 32-bit values that a thread holds here, in the PTX's order. A card's compiler needs more or fewer."""

    @property
    def sector_use(self) -> float | None:
        """The used share of the bytes moved; None if the line touches only shared memory."""
        moved = self.bytes_read + self.bytes_written
        return self.bytes_used / moved if moved else None

    def _cells(self) -> list[str]:
        traffic = (self.bytes_read, self.least_read, self.bytes_written, self.least_written)
        use = "-" if self.sector_use is None else f"{self.sector_use:.0%}"
        source = " < ".join(re.sub(r".*/", "", place) for place in self.source.split(", called from "))
        return [*(f"{count:,}" for count in traffic), use, f"{self.bank_conflicts:,}", str(self.registers), source]


@dataclasses.dataclass(frozen=True)
class Launch:
    """One launch, with a `Line` for each source line that touched global or shared memory."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    lines: list[Line]
    total: Line
    """It counts a byte that several lines touch once among the least, and has the kernel's most registers."""

    def __str__(self) -> str:
        header = ["bytes read", "least", "bytes written", "least", "sector use", "bank conflicts", "registers", "line"]
        rows = [header, *(line._cells() for line in (*self.lines, self.total))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)
        title = f"{self.kernel}: grid {self.grid}, block {self.block}, {self.shared_bytes:,} bytes of shared memory"
        return "\n".join([title, *table])


@dataclasses.dataclass
class Report:
    """What `report()` gives. Its launches are filled in at the end of the `with` block, and it prints as tables."""

    launches: list[Launch] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        note = "The simulator's counts, not a GPU's times. Registers are the PTX's live values, not ptxas's choice."
        if any(line.source.startswith("PTX line") for launch in self.launches for line in launch.lines):
            note += "\nSet MYDEV_LINE_INFO=1 for the source lines of built-in and generated kernels."
        return "\n\n".join([*map(str, self.launches), note if self.launches else "No kernel was launched."])


def _parse_launch(text: str) -> Launch:
    head, *rows = text.removesuffix("\n").split("\nline\t")
    *sizes, shared_bytes, kernel = head.split("\t")
    lines = [Line(source, *map(int, counts)) for *counts, source in (row.split("\t", 7) for row in rows)]
    shape = tuple(map(int, sizes))
    return Launch(torch._C._demangle(kernel), shape[:3], shape[3:], int(shared_bytes), lines[:-1], lines[-1])


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Counts, by source line, the memory traffic of every kernel that any thread launches inside the `with` block."""
    if engine() != "sim":
        raise RuntimeError(f"report() needs the simulator, but the engine is '{engine()}'. Set MYDEV_ENGINE=sim.")
    if not _library().mydevSimBeginReport():
        raise RuntimeError("report() cannot be used inside another report, or in a forked child. End that one first.")
    result = Report()
    try:
        yield result
    finally:
        text = _library().mydevSimEndReport().decode(errors="replace")
        result.launches += map(_parse_launch, re.split(r"^launch\t", text, flags=re.MULTILINE)[1:])
    # A launch that faulted is missing, which must not go unnoticed.
    synchronize()
