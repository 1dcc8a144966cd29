"""Every workload, by its name on the command line."""

from benchmarks.gpu_workloads import GPU_WORKLOADS
from benchmarks.workloads import FLOAT32_WORKLOADS

WORKLOADS = FLOAT32_WORKLOADS | GPU_WORKLOADS
# For each engine.
DEFAULT_WORKLOADS = {"host": ["generate", "resnet", "add"], "cuda": list(GPU_WORKLOADS)}
ALL_WORKLOADS = {"host": list(FLOAT32_WORKLOADS), "cuda": list(WORKLOADS)}
