"""OpInfo's entries and samples. Samples are made on the CPU and copied, with their layouts, to wherever they run."""

import random
import re
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

# Arguments that PyTorch demands on the CPU, by position.
STAYS_ON_CPU = {"tensor_split": {1}}


def entries(dtype):
    """The entries that the CPU and CUDA both support. The jiterator lists CPU dtypes, but is a part of torch.cuda."""
    both = [op for op in op_db if dtype in op.supported_dtypes("cpu") and dtype in op.supported_dtypes("cuda")]
    return [op for op in both if not op.name.startswith("jiterator")]


def parametrize_with_float32_entries(metafunc):
    option = metafunc.config.getoption
    named = [op for op in entries(torch.float32) if re.match(option("ops"), op.full_name)]
    chosen = [op for op in named if random.Random(f"{op.full_name}-float32").random() < option("share")]
    metafunc.parametrize("op", chosen, ids=[op.full_name for op in chosen])


def leaves_memory_unset(op):
    """OpInfo says so itself only after PyTorch 2.11."""
    return getattr(op, "has_nondeterministic_output", "empty" in op.name)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(function, tree):
    return tree_map(function, tree, is_leaf=lambda node: isinstance(node, torch.Size))


@dataclass
class Call:
    name: str
    args: tuple
    kwargs: dict

    @classmethod
    def of(cls, op, sample):
        return cls(op.name, (sample.input, *sample.args), dict(sample.kwargs))

    def map_tensors(self, function):
        def convert(leaf):
            if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
                return leaf
            return function(leaf.detach()).requires_grad_(leaf.requires_grad)

        return Call(self.name, *map_leaves(convert, (self.args, self.kwargs)))

    def to(self, device):
        """A deep copy that keeps strides, offsets, and which tensors share memory or are one."""
        storages, copies = {}, {}

        def copy_tensor(tensor):
            if tensor.layout != torch.strided:
                return tensor.to(device, copy=True)
            storage = tensor.untyped_storage()
            if storage._cdata not in storages:
                as_bytes = torch.empty(0, dtype=torch.uint8).set_(storage)
                storages[storage._cdata] = as_bytes.to(device, copy=True).untyped_storage()
            copy = torch.empty(0, dtype=tensor.dtype, device=device)
            copy.set_(storages[storage._cdata], tensor.storage_offset(), tensor.shape, tensor.stride())
            copy = copy.conj() if tensor.is_conj() else copy
            return copy._neg_view() if tensor.is_neg() else copy

        def move(leaf):
            if isinstance(leaf, torch.Tensor) and leaf.is_cpu:
                if id(leaf) not in copies:
                    copies[id(leaf)] = copy_tensor(leaf.detach()).detach().requires_grad_(leaf.requires_grad)
                return copies[id(leaf)]
            return device if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

        stays = STAYS_ON_CPU.get(self.name, ())
        args = tuple(arg if i in stays else map_leaves(move, arg) for i, arg in enumerate(self.args))
        return Call(self.name, args, map_leaves(move, self.kwargs))

    def __str__(self):
        def describe(leaf):
            if not isinstance(leaf, torch.Tensor):
                return leaf
            layout = leaf.stride() if leaf.layout == torch.strided else leaf.layout
            return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}@{layout}"

        return str(map_leaves(describe, (self.args, self.kwargs)))


def calls(op, dtype, limit, requires_grad=False):
    """At most `limit` of the entry's samples, the same ones every time."""
    torch.manual_seed(0)
    samples = [Call.of(op, sample) for sample in op.sample_inputs("cpu", dtype, requires_grad=requires_grad)]
    return samples if len(samples) <= limit else random.Random(op.full_name).sample(samples, limit)


def with_gaps(tensor):
    """The same values in every second element, from the second on."""
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


def misaligned(tensor):
    """The same values, contiguous, one element into their storage."""
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def widened(tensor):
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor
