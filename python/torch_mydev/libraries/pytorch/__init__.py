"""Adapts the parts of PyTorch that name their devices, or that turn to any accelerator unasked. One module each."""

from torch_mydev.libraries.pytorch import (
    backend_flags,
    captured_steps,
    data_parallel,
    dlpack,
    exit,
    fake_tensors,
    first_use,
    flex_attention,
    flop_counter,
    multiprocessing,
    optimizers,
    process_group,
    serialization,
    torchscript,
)


def register() -> None:
    backend_flags.register()
    captured_steps.register()
    data_parallel.register()
    dlpack.register()
    exit.register()
    fake_tensors.register()
    first_use.register()
    flex_attention.register()
    flop_counter.register()
    multiprocessing.register()
    optimizers.register()
    process_group.register()
    serialization.register()
    torchscript.register()
