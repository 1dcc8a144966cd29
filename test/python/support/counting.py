"""What a call makes the simulator count. Sectors and bank conflicts need MYDEV_SIM_STRICT=1."""

import torch
import torch_mydev
from cpu_reference import to_device

SECTOR = 32
MULTIPROCESSORS = 108


def count(function, *tensors):
    moved = [to_device(tensor, "mydev:0") for tensor in tensors]
    torch.mydev.synchronize()
    before = torch_mydev.sim.counters()
    function(*moved)
    torch.mydev.synchronize()
    return {name: total - before[name] for name, total in torch_mydev.sim.counters().items()}


def sector_use(counts, *directions):
    """Bytes asked for over bytes in the sectors touched. It passes 1 where a warp's lanes ask for the same bytes."""
    asked = sum(counts[f"global_bytes_{direction}"] for direction in directions)
    return asked / (SECTOR * sum(counts[f"global_sectors_{direction}"] for direction in directions))
