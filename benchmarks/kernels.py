"""Times single ops on mydev's CUDA engine beside torch.cuda, each in a process of its own.

With --rehearse the shapes shrink, for the simulator, whose times say nothing about hardware.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.runner import SideFailed, WorkerProcess

ROUNDS = 5
# Square operands of this side are over twice an H100's L2 cache, in bfloat16 too.
SIDE = 8192

Case = tuple[Callable[..., Any], list[tuple[int, ...]], torch.dtype]


def with_gradients(op: Callable[..., Tensor], *inputs: Tensor) -> Any:
    output = op(*(x.requires_grad_() for x in inputs))
    return torch.autograd.grad(output, inputs, output)


def cases(n: int) -> dict[str, Case]:
    count = max(n // 256, 4)
    square, heads, cache = (n, n), (1, count, n // 2, 128), (1, count // 4, n // 16, 128)
    image, filters = (4 * count, n // 32, 28, 28), (n // 32, n // 32, 3, 3)
    single, brain = torch.float32, torch.bfloat16
    causal = partial(F.scaled_dot_product_attention, is_causal=True)
    grouped = partial(F.scaled_dot_product_attention, enable_gqa=True)
    convolve = partial(F.conv2d, padding=1)
    return {
        "add, 16 elements": (torch.add, [(16,), (16,)], single),
        "add": (torch.add, [square, square], single),
        "gelu": (F.gelu, [square], brain),
        "transpose": (lambda x: x.t().contiguous(), [square], single),
        "sum of rows": (lambda x: x.sum(1), [square], single),
        "sum of columns": (lambda x: x.sum(0), [square], single),
        "softmax": (lambda x: x.softmax(1), [square], brain),
        "layer norm": (lambda x, w: F.layer_norm(x, w.shape, w, w), [square, (n,)], brain),
        "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), [image], brain),
        "sort": (torch.sort, [(n * n // 4,)], single),
        "multinomial": (lambda x: x.softmax(1).multinomial(1), [(1, 16 * n)], single),
        "real FFT": (torch.fft.rfft, [square], single),
        "solve": (torch.linalg.solve, [(n // 8, n // 8)] * 2, single),
        "matrix-vector product": (F.linear, [(1, n), square], brain),
        "matrix product": (torch.mm, [square, square], single),
        "matrix product, tensor cores": (torch.mm, [square, square], brain),
        "convolution": (convolve, [image, filters], brain),
        "convolution with gradients": (partial(with_gradients, convolve), [image, filters], brain),
        "causal attention": (causal, [heads] * 3, brain),
        "causal attention with gradients": (partial(with_gradients, causal), [heads] * 3, brain),
        "decoding attention": (grouped, [(1, count, 1, 128), cache, cache], brain),
    }


class Timer:
    def __init__(self, device: str, side: int) -> None:
        if device == "mydev":
            import torch_mydev  # noqa: F401
        self.device, self.module, self.cases = device, torch.get_device_module(device), cases(side)

    def card(self) -> str:
        return self.module.get_device_name()

    def microseconds(self, name: str, calls: int) -> float:
        op, shapes, dtype = self.cases[name]
        inputs = [torch.randn(shape, device=self.device, dtype=dtype) for shape in shapes]
        times = []
        for _ in range(ROUNDS + 1):
            self.module.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                op(*inputs)
            self.module.synchronize()
            times.append((time.perf_counter() - start) / calls * 1e6)
        return statistics.median(times[1:])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearsing = parser.parse_args().rehearse
    side, calls, peer = (64, 1, "cpu") if rehearsing else (SIDE, 10, "cuda")
    with (
        closing(WorkerProcess({"MYDEV_ENGINE": "cuda"}, Timer, "mydev", side)) as ours,
        closing(WorkerProcess({"MYDEV_AUTOLOAD": "0"}, Timer, peer, side)) as theirs,
    ):
        print("A rehearsal: these are not GPU times" if rehearsing else ours.ask("card"), end="; ")
        print(f"microseconds a call, median of {ROUNDS} rounds.\n\n| Op | mydev | {peer} | Speed |\n|---|---|---|---|")
        for name, (_, shapes, dtype) in cases(side).items():
            title = f"{name}, {str(dtype).removeprefix('torch.')} {shapes[0]}"
            try:
                own, other = (timer.ask("microseconds", name, calls) for timer in (ours, theirs))
            except SideFailed as failure:
                print(f"\n{title} failed, with {failure}")
                return 1
            print(f"| {title} | {own:.1f} | {other:.1f} | {other / own:.2f}x |", flush=True)
    return 0


if __name__ == "__main__":
    # A worker finds Timer by its module's name.
    from benchmarks import kernels

    raise SystemExit(kernels.main())
