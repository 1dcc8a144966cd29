"""The host's cost of one eager op on the CUDA engine, on a driver that does nothing, beside the same op on the CPU.

It is CPU time for a call from Python, the result's allocation and release included. A real driver adds its own cost.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_mydev

OPS = [
    "x + x",
    "x.add_(zero)",
    "x * 2",
    "x + row",
    "x.relu()",
    "x.clone()",
    "x.half()",
    "x.sum(1)",
    "x.softmax(1)",
    "torch.mm(x, x)",
    "F.linear(x, x, row)",
    "F.layer_norm(x, (4,), row, row)",
    "torch.cat((x, x))",
    "F.embedding(index, x)",
]


def timer(op: str, device: str) -> timeit.Timer:
    tensors = {"x": torch.ones(4, 4), "zero": torch.zeros(4, 4), "row": torch.ones(4), "index": torch.arange(4)}
    names = {"torch": torch, "F": F, **{name: tensor.to(device) for name, tensor in tensors.items()}}
    return timeit.Timer(op, timer=time.thread_time, globals=names)


def measure(ops: list[str], rounds: int, calls: int) -> dict[str, dict[str, float]]:
    microseconds = {}
    for op in ops:
        timers = {device: timer(op, device) for device in ("mydev", "cpu")}
        times = [{device: timers[device].timeit(calls) for device in timers} for _ in range(rounds + 1)][1:]
        microseconds[op] = {device: min(row[device] for row in times) / calls * 1e6 for device in timers}
    if torch_mydev.sim.counters()["launches"] > 0:
        sys.exit("The simulator ran kernels, so the idle driver was not in use.")
    return microseconds


def measure_on_idle_driver(arguments: list[str]) -> dict[str, dict[str, float]]:
    simulator = Path(torch_mydev.sim.library_path())
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("idle_driver.c")
        links = ["-Wl,--no-as-needed", simulator, f"-Wl,-rpath,{simulator.parent}", "-ldl"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, *links, "-o", f"{folder}/libcuda.so.1"], check=True)
        search_path = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
        settings = {"MYDEV_ENGINE": "cuda", "MYDEV_BLAS": "own", "MYDEV_SIM_STRICT": "0", "OMP_NUM_THREADS": "1"}
        environment = {**os.environ, **settings, "LD_LIBRARY_PATH": search_path}
        command = [sys.executable, "-m", __spec__.name, "--here", *arguments]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=OPS, help="expressions over x, zero, row and index")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=1000, help="in each round")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure(options.ops, options.rounds, options.calls)))
        return
    microseconds = measure_on_idle_driver(sys.argv[1:])
    print(f"Microseconds of CPU time a call, best of {options.rounds} alternating rounds; x is 4 x 4.\n")
    print("| Op | mydev, idle driver | CPU | Ratio |\n|---|---|---|---|")
    for op, cost in microseconds.items():
        print(f"| `{op}` | {cost['mydev']:.2f} | {cost['cpu']:.2f} | {cost['mydev'] / cost['cpu']:.2f} |")


if __name__ == "__main__":
    main()
