"""On the host engine, Inductor's own C++ runs on the device's memory. The tensors stay mydev tensors throughout."""

import torch
from torch._inductor.codegen.common import RemovedArg
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.virtualized import V


def prefers_channels_first(convolution: torch.fx.Node) -> bool:
    """Whether our own kernel would take it. That is faster than oneDNN's, which likes channels last."""
    *_, transposed, _, groups = convolution.args
    is_dense_float = convolution.meta["val"].dtype == torch.float32 and not transposed and groups == 1
    return bool(is_dense_float) and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class HostScheduling(CppScheduling):
    def flush(self) -> None:
        args = self.kernel_group.args
        written = [name for name, pointer in args.output_buffers.items() if not isinstance(pointer, RemovedArg)]
        written = [name for name in written if name not in args.inplace_buffers]
        written += [used.other_names[-1] for used in args.inplace_buffers.values() if not isinstance(used, RemovedArg)]
        super().flush()
        # A reused buffer counts too: it may have been a product's weight, whose packed copy is now stale.
        if written:
            V.graph.wrapper_code.writeline(f"mark_written({', '.join(dict.fromkeys(written))})")
