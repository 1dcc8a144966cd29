"""Runs the checks that are named as `module.function`, in order, and leaves a file for each one that passes."""

import importlib
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch_mydev  # noqa: F401

torch.mydev.set_device(int(os.environ["LOCAL_RANK"]))
if (backend := os.environ.get("RANKS_BACKEND")) != "later":
    bound = {"device_id": torch.mydev.current_device()} if backend else {}
    dist.init_process_group(backend, timeout=timedelta(seconds=120), **bound)
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
for name in sys.argv[1:]:
    module, function = name.split(".")
    getattr(importlib.import_module(f"ranks.{module}"), function)(rank, size)
    Path(os.environ["RANKS_FOLDER"], f"{name}.{rank}.passed").touch()
dist.destroy_process_group()
