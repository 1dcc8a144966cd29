"""One side of one workload, in a process of its own. It answers requests from runner.py."""

import gc
import importlib
import re
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from benchmarks.catalog import WORKLOADS
from benchmarks.exported import exported_step
from benchmarks.sides import Side
from benchmarks.workloads import Setting

# Enough for compilers and caches to settle.
WARM_UP_CALLS = 4
# Later, training has magnified rounding: stock PyTorch no longer agrees with itself.
COMPARED_CALL = 3


def memory_status(name: str) -> int:
    """In bytes. VmRSS is this process's resident memory, and VmHWM its peak."""
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Worker:
    def __init__(self, workload: str, side: Side, pretrained: bool, small: bool) -> None:
        self.side = side
        if side.device == "mydev":
            importlib.import_module("torch_mydev")
        self.module = getattr(torch, side.device)
        self.on_gpu = side.device == "cuda" or (side.device == "mydev" and self.module.engine() != "host")
        torch.manual_seed(0)
        source = WORKLOADS[workload].exportable
        if side.runtime and source:
            self.step = exported_step(side.runtime, source, pretrained)
        else:
            self.step = WORKLOADS[workload].build(Setting(side.device, pretrained, side.compiled, small))

    def warm_up(self) -> Any:
        """Returns one call's output. Peak memory counts from here, so loading and compiling are left out."""
        # Outputs are compared in full float32. Times are with PyTorch's defaults, under which cuDNN rounds to tf32.
        torch.backends.cudnn.allow_tf32 = False
        compared = getattr(self.step, "compared", self.step)
        output = [compared().cpu().numpy() for _ in range(WARM_UP_CALLS)][COMPARED_CALL - 1]
        torch.backends.cudnn.allow_tf32 = True
        for _ in range(WARM_UP_CALLS if self.on_gpu else 0):
            self.step()
        gc.collect()
        if self.on_gpu:
            self.module.reset_peak_memory_stats()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        return output

    def seconds_per_call(self, calls: int) -> float:
        step = self.step
        self.module.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        self.module.synchronize()
        return (time.perf_counter() - start) / calls

    def facts(self) -> dict[str, Any]:
        peak = self.module.max_memory_allocated() if self.on_gpu else memory_status("VmHWM")
        ours = self.side.device == "mydev"
        return {
            "peak_bytes": peak,
            "fallbacks": self.module.fallback_counts() if ours else {},
            "device_name": None if self.side.device == "cpu" else self.module.get_device_name(),
        }


def serve(connection: Connection) -> None:
    kind, *arguments = connection.recv()
    worker = kind(*arguments)
    with suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            connection.send(getattr(worker, method)(*arguments))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
