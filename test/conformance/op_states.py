"""How each ATen op runs on the CUDA engine, read from the dispatcher."""

import torch
import torch_mydev  # noqa: F401

COMPOSITE_KEYS = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def has_kernel(name, key):
    return torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def classify():
    """{op: "kernel", "composed" or "fallback"} for the ops of dense tensors. An op is as its least native overload."""
    torch.mydev.init()
    states = {}
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            own = states.setdefault(name.removeprefix("aten::").partition(".")[0], set())
            if has_kernel(name, "PrivateUse1"):
                own.add("kernel")
            elif any(has_kernel(name, key) for key in COMPOSITE_KEYS):
                own.add("composed")
            elif has_kernel(name, "CPU"):
                own.add("fallback")
    ranking = ("fallback", "kernel", "composed")
    return {op: min(own, key=ranking.index) for op, own in sorted(states.items()) if own}


def core_ops():
    packets = [getattr(torch.ops.aten, op) for op in classify()]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return sorted({overload.overloadpacket.__name__ for overload in overloads if torch.Tag.core in overload.tags})
