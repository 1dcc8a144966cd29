"""A tensor that looks like a floating-point weight, and holds GGUF's blocks.

Models therefore keep their own layers. Products and lookups read the blocks where they lie, any other op that reads
gets an expanded copy, and one that writes is refused.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch._prims_common import make_contiguous_strides_for
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Packing(NamedTuple):
    name: str  # The file's.
    format: str
    row_length: int


class PackedWeight(torch.Tensor):
    """Its sizes, strides and offset describe a view of the contiguous matrix that `blocks` would expand to."""

    blocks: torch.Tensor
    packing: Packing
    # Along which the matrix's rows follow each other, if the view is made of whole ones: -2, or -1 if it is transposed.
    row_dim: int | None
    is_matrix: bool  # Whether the view is the matrix itself.

    @staticmethod
    def __new__(
        cls: Any,
        blocks: torch.Tensor,
        packing: Packing,
        dtype: torch.dtype,
        size: Any,
        stride: Any = None,
        offset: int = 0,
    ) -> "PackedWeight":
        stride = stride or make_contiguous_strides_for(size)
        self = torch.Tensor._make_wrapper_subclass(cls, size, stride, offset, dtype=dtype, device=blocks.device)
        self.blocks, self.packing = blocks, packing
        self.row_dim = (
            _row_dim(list(size), list(stride), offset, packing.row_length) if dtype in _KERNEL_DTYPES else None
        )
        self.is_matrix = self.row_dim == -2 and tuple(size) == (len(blocks), packing.row_length)
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return (
            f"PackedWeight({self.packing.format}, size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"
        )

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        return ["blocks"], (self.packing, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, torch.Tensor], context: Any, size: Any, stride: Any) -> "PackedWeight":
        packing, dtype, offset = context
        return PackedWeight(inner["blocks"], packing, dtype, size, stride, offset)

    def _stable_hash_for_caching(self) -> str:
        """What torch.compile's cache must tell apart."""
        return repr((self.packing, self.dtype, self.device, self.requires_grad, _view_of(self), _view_of(self.blocks)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The way through __torch_dispatch__ has the same result, and takes several times as long.
        if func is F.linear and not kwargs and _is_linear_layer(*args):
            return torch.ops.mydev.block_linear.default(args[0], args[1].blocks, args[1].packing.format, *args[2:])
        with torch._C.DisableTorchFunctionSubclass():
            if func == _SET_DATA:
                return _set_data(*args)
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func in _PACKED_OPS and (result := _PACKED_OPS[func](*args, **kwargs)) is not None:
            return result
        # In inference mode, ops such as to() and reshape() arrive whole, and their schemas call them views.
        if func.has_kernel_for_dispatch_key(_COMPOSITE):
            return func._op_dk(_COMPOSITE, *args, **kwargs)
        for position, argument in enumerate(func._schema.arguments):
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            for value in tree_leaves(given) if argument.is_write else ():
                if isinstance(value, cls):
                    raise _refusal(f"{func.overloadpacket.__name__}()", value)
        if func.is_view and func is not aten.view.dtype:
            with torch.inference_mode(args[0].is_inference()):
                view = _view(func, *args, **kwargs)
            return return_and_correct_aliasing(func, args, kwargs, view)
        args, kwargs = tree_map_only(cls, expand, (args, kwargs))
        return func(*args, **kwargs)


torch.serialization.add_safe_globals([PackedWeight, Packing])


# For a model that has been moved to the CPU: right, and slow. The meta kernels check the arguments.
@torch.library.impl("mydev::dequantize_blocks", "CPU")
def _(blocks: torch.Tensor, format: str, dtype: torch.dtype) -> torch.Tensor:
    import gguf

    result = torch.empty_like(torch.ops.mydev.dequantize_blocks(blocks.to("meta"), format, dtype), device="cpu")
    if blocks.numel():
        result.copy_(torch.from_numpy(gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[format])))
    return result


@torch.library.impl("mydev::block_linear", "CPU")
def _(input: torch.Tensor, blocks: torch.Tensor, format: str, bias: torch.Tensor | None = None) -> torch.Tensor:
    torch.ops.mydev.block_linear(
        *tree_map_only(torch.Tensor, lambda each: each.to("meta"), (input, blocks, format, bias))
    )
    return F.linear(input, torch.ops.mydev.dequantize_blocks(blocks, format, input.dtype), bias)


def expand(weight: PackedWeight) -> torch.Tensor:
    dtype = weight.dtype if weight.dtype in _KERNEL_DTYPES else torch.float32
    matrix = torch.ops.mydev.dequantize_blocks(weight.blocks, weight.packing.format, dtype)
    return matrix.to(weight.dtype).as_strided(*_view_of(weight))


def _view_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _row_dim(size: list[int], stride: list[int], offset: int, row_length: int) -> int | None:
    for dim in (-2, -1) if len(size) > 1 and offset % row_length == 0 else ():
        if size[-1] == row_length and tuple(stride) == make_contiguous_strides_for(size):
            return dim
        size[-2:], stride[-2:] = size[:-3:-1], stride[:-3:-1]
    return None


def _has_rows_along(weight: torch.Tensor, dim: int) -> bool:
    return isinstance(weight, PackedWeight) and weight.row_dim == dim


def _rows(weight: PackedWeight) -> torch.Tensor:
    """The blocks of a view that has a `row_dim`, as [..., rows, bytes]."""
    first, count = (number // weight.packing.row_length for number in (weight.storage_offset(), weight.numel()))
    rows = weight.shape[-1 if weight.row_dim == -1 else -2]
    return weight.blocks[first : first + count].view(*weight.shape[:-2], rows, weight.blocks.shape[1])


def _is_linear_layer(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    if not isinstance(weight, PackedWeight) or isinstance(input, PackedWeight):
        return False
    with torch._C.DisableTorchFunctionSubclass():
        return weight.is_matrix and not weight.requires_grad


def _refusal(what: str, weight: PackedWeight) -> RuntimeError:
    return RuntimeError(
        f"{what} cannot change '{weight.packing.name}', which is packed in {weight.packing.format} blocks. Call "
        "model.dequantize() first, or load the model with quantization_config=GgufConfig(dequantize=True)."
    )


_SET_DATA = torch._C.TensorBase.data.__set__  # type: ignore[attr-defined]


def _set_data(weight: PackedWeight, value: torch.Tensor) -> None:
    """It replaces the sizes and the dtype without asking __torch_dispatch__."""
    if not isinstance(value, PackedWeight):
        raise _refusal("Assigning to .data", weight)
    _SET_DATA(weight, value)
    vars(weight).update({name: getattr(value, name) for name in PackedWeight.__annotations__})


def _view(func: Any, weight: PackedWeight, *args: Any, **kwargs: Any) -> Any:
    """A view stays packed, so that a write to it is refused too."""
    matrix = torch.empty(len(weight.blocks), weight.packing.row_length, device="meta")
    views = func(matrix.as_strided(*_view_of(weight)), *args, **kwargs)
    return tree_map_only(
        torch.Tensor, lambda view: PackedWeight(weight.blocks, weight.packing, weight.dtype, *_view_of(view)), views
    )


# Each of these returns None for a call that needs the weight expanded.


def _to_copy(
    weight: PackedWeight, dtype: Any = None, device: Any = None, memory_format: Any = None, **others: Any
) -> torch.Tensor | None:
    dtype = dtype or weight.dtype
    if not dtype.is_floating_point or memory_format not in (None, torch.preserve_format):
        return None
    return PackedWeight(weight.blocks.to(device, copy=True), weight.packing, dtype, *_view_of(weight))


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor | None:
    if not isinstance(target, PackedWeight) or not isinstance(source, PackedWeight) or target.row_dim is None:
        return None
    if (target.row_dim, target.shape, target.packing.format) != (source.row_dim, source.shape, source.packing.format):
        return None
    _rows(target).copy_(_rows(source), non_blocking)
    return target


def _embedding(weight: PackedWeight, indices: torch.Tensor, *for_gradients: Any) -> torch.Tensor | None:
    if not _has_rows_along(weight, -2):
        return None
    return torch.ops.mydev.dequantize_blocks(F.embedding(indices, _rows(weight)), weight.packing.format, weight.dtype)


def _mm(input: torch.Tensor, weight: PackedWeight) -> torch.Tensor | None:
    if not _has_rows_along(weight, -1):
        return None
    return torch.ops.mydev.block_linear(input, _rows(weight), weight.packing.format)


def _addmm(bias: torch.Tensor, input: torch.Tensor, weight: PackedWeight, **scales: Any) -> torch.Tensor | None:
    if not _has_rows_along(weight, -1) or scales or bias.shape != weight.shape[1:]:
        return None
    return torch.ops.mydev.block_linear(input, _rows(weight), weight.packing.format, bias)


# A mixture of experts takes a prompt through _grouped_mm. For a decoding step it picks experts, and calls bmm.


def _grouped_mm(
    input: torch.Tensor, experts: PackedWeight, offs: torch.Tensor | None = None, *others: Any
) -> torch.Tensor | None:
    # While it is traced, `offs` is a subclass with no values.
    if not _has_rows_along(experts, -1) or (input.dim(), experts.dim()) != (2, 3) or type(offs) is not torch.Tensor:
        return None
    if others or offs.shape != experts.shape[:1]:
        return None
    result = input.new_zeros(len(input), experts.shape[2])
    for blocks, (start, end) in zip(_rows(experts), itertools.pairwise([0, *offs.tolist()]), strict=True):
        if not start <= end <= len(input):
            raise RuntimeError(f"_grouped_mm(): 'offs' must rise from 0 to at most {len(input)}, but holds {end}.")
        if start < end:
            result[start:end] = torch.ops.mydev.block_linear(input[start:end], blocks, experts.packing.format)
    return result


def _index(experts: PackedWeight, indices: list[torch.Tensor | None]) -> torch.Tensor | None:
    if not _has_rows_along(experts, -2) or experts.dim() != 3 or len(indices) != 1:
        return None
    blocks = aten.index(_rows(experts), indices).contiguous()
    size = (*blocks.shape[:-1], experts.packing.row_length)
    return PackedWeight(blocks.flatten(0, -2), experts.packing, experts.dtype, size)


def _bmm(experts: PackedWeight, columns: torch.Tensor) -> torch.Tensor | None:
    if not _has_rows_along(experts, -2) or not len(experts) == len(columns) > 0:
        return None
    pairs = zip(columns.mT, _rows(experts), strict=True)
    return torch.stack([torch.ops.mydev.block_linear(*pair, experts.packing.format).T for pair in pairs])


_PACKED_OPS: dict[Any, Callable[..., torch.Tensor | None]] = {
    aten._to_copy.default: _to_copy,
    aten.clone.default: _to_copy,
    aten.copy_.default: _copy,
    aten.embedding.default: _embedding,
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten._grouped_mm.default: _grouped_mm,
    aten.index.Tensor: _index,
    aten.bmm.default: _bmm,
}
