"""On the host engine, Inductor's own C++ runs on the device's memory. The tensors stay mydev tensors throughout."""

from torch._inductor.codegen.common import RemovedArg
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.virtualized import V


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
