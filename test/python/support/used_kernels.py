"""Keeps, in pytest's cache, the kernels that a run of the suite used. test/ptxas compiles them for other cards."""

import json
import os

import torch
from torch_mydev import kernels


def _records(config):
    return config.cache.mkdir("used_kernels")


def _is_recording(config):
    return hasattr(config, "cache") and torch.mydev.engine() != "host"


def forget_kernels(config):
    if _is_recording(config) and not hasattr(config, "workerinput"):
        for path in _records(config).glob("*.json"):
            path.unlink(missing_ok=True)


def record_kernels(config):
    if _is_recording(config):
        (_records(config) / f"{os.getpid()}.json").write_text(json.dumps(kernels.used_kernels()))


def recorded_kernels(config):
    return {tuple(use) for path in _records(config).glob("*.json") for use in json.loads(path.read_text())}
