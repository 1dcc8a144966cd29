"""Times single ops on mydev's CUDA engine beside torch.cuda, each in a process of its own.

Off a GPU the shapes shrink and the table is only a rehearsal: a simulator's times say nothing about hardware.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

ROUNDS = 5

Shapes = list[tuple[int, ...]]


def cases(n: int) -> dict[str, tuple[Callable[..., Any], Shapes, torch.dtype]]:
    square, heads = (n, n), (2, n // 128 + 1, n // 2, 64)
    image, filters = (n // 128 + 1, n // 32, 28, 28), (n // 32, n // 32, 3, 3)
    single, brain = torch.float32, torch.bfloat16
    return {
        "add, 16 elements": (torch.add, [(16,), (16,)], single),
        "add": (torch.add, [square, square], single),
        "gelu": (F.gelu, [square], brain),
        "transpose": (lambda x: x.t().contiguous(), [square], single),
        "sum of rows": (lambda x: x.sum(1), [square], single),
        "sum of columns": (lambda x: x.sum(0), [square], single),
        "softmax": (lambda x: x.softmax(1), [square], brain),
        "layer norm": (lambda x, w: F.layer_norm(x, w.shape, w, w), [square, (n,)], brain),
        "sort": (torch.sort, [(4, n)], single),
        "matrix-vector product": (F.linear, [(1, n), square], brain),
        "matrix product": (torch.mm, [square, square], single),
        "matrix product, tensor cores": (torch.mm, [square, square], brain),
        "convolution": (lambda x, w: F.conv2d(x, w, padding=1), [image, filters], brain),
        "causal attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), [heads] * 3, brain),
    }


def measure(device: str) -> dict[str, Any]:
    on_gpu = True
    if device == "mydev":
        import torch_mydev

        on_gpu = torch_mydev.device.engine() == "cuda"
    module, calls = torch.get_device_module(device), 20 if on_gpu else 1
    microseconds = {}
    for name, (op, shapes, dtype) in cases(4096 if on_gpu else 64).items():
        inputs = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
        times = []
        for _ in range(ROUNDS + 1):
            module.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                op(*inputs)
            module.synchronize()
            times.append((time.perf_counter() - start) / calls * 1e6)
        microseconds[f"{name}, {str(dtype).removeprefix('torch.')} {shapes[0]}"] = statistics.median(times[1:])
    return {"on_gpu": on_gpu, "card": module.get_device_name(), "microseconds": microseconds}


def in_own_process(device: str) -> dict[str, Any]:
    done = subprocess.run([sys.executable, "-m", "benchmarks.kernels", device], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def main() -> None:
    ours = in_own_process("mydev")
    theirs = in_own_process("cuda")["microseconds"] if ours["on_gpu"] and torch.cuda.is_available() else {}
    print(ours["card"] if ours["on_gpu"] else "A rehearsal: these are not GPU times", end="; ")
    print(f"microseconds a call, median of {ROUNDS} rounds.\n\n| Op | mydev | torch.cuda | Speed |\n|---|---|---|---|")
    for name, own in ours["microseconds"].items():
        beside = f"{theirs[name]:.1f} | {theirs[name] / own:.2f}x" if name in theirs else "- | -"
        print(f"| {name} | {own:.1f} | {beside} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
