"""The contestants."""

import ctypes.util
import importlib.util
from dataclasses import dataclass

from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Side:
    name: str
    device: str
    compiled: bool = False
    allocator: str | None = None
    # The module that runs an exported model.
    runtime: str | None = None

    def runs(self, workload: Workload) -> bool:
        if self.runtime:
            return workload.exportable is not None
        return workload.is_model or not (self.compiled or self.allocator)

    def missing(self) -> str | None:
        """What must be installed before this side can run."""
        if self.allocator and not ctypes.util.find_library(self.allocator):
            return f"lib{self.allocator}"
        modules = [self.runtime, "onnxscript"] if self.runtime else []
        return " and ".join(module for module in modules if not importlib.util.find_spec(module)) or None

    def environment(self, engine: str) -> dict[str, str]:
        if self.allocator:
            return {"LD_PRELOAD": str(ctypes.util.find_library(self.allocator))}
        return {"MYDEV_ENGINE": engine} if self.device == "mydev" else {"MYDEV_AUTOLOAD": "0"}


STOCK = Side("stock", "cpu")
MYDEV = Side("mydev", "mydev")
MYDEV_COMPILED = Side("mydev-compiled", "mydev", compiled=True)

# For each engine, the baseline comes first and mydev second.
SIDES = {
    "host": [
        STOCK,
        MYDEV,
        Side("tcmalloc", "cpu", allocator="tcmalloc_minimal"),
        Side("onnxruntime", "cpu", runtime="onnxruntime"),
        Side("openvino", "cpu", runtime="openvino"),
        Side("inductor", "cpu", compiled=True),
        MYDEV_COMPILED,
    ],
    "cuda": [Side("torch.cuda", "cuda"), MYDEV, Side("inductor", "cuda", compiled=True), MYDEV_COMPILED],
}
