"""The simulator that stands in for the CUDA driver when MYDEV_ENGINE=sim."""

import ctypes
import functools
from pathlib import Path

__all__ = ["blas_counters", "counters", "library_path"]


def library_path() -> str:
    """The simulator's shared library. It exports the driver API, so any driver program can load it."""
    return str(Path(__file__).parent / "lib" / "libmydev_sim.so")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(library_path())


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
