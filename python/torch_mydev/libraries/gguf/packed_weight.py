"""A tensor that looks like a floating-point weight, and holds GGUF's blocks.

Models therefore keep their own layers. Products and lookups read the blocks where they lie, any other op that reads
gets an expanded copy, and one that writes is refused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Packing(NamedTuple):
    name: str  # The file's.
    format: str
    row_length: int


class PackedWeight(torch.Tensor):
    """Its sizes, strides and offset describe a view of the contiguous matrix that `blocks` would expand to."""

    blocks: torch.Tensor
    packing: Packing
    row_dim: int | None  # Along which the matrix's rows follow each other, if the view is the matrix or its transpose.

    @staticmethod
    def __new__(cls: Any, blocks: torch.Tensor, packing: Packing, dtype: torch.dtype, *view: Any) -> "PackedWeight":
        rows, length = len(blocks), packing.row_length
        size, stride, offset = view or ((rows, length), (length, 1), 0)
        self = torch.Tensor._make_wrapper_subclass(cls, size, stride, offset, dtype=dtype, device=blocks.device)
        self.blocks, self.packing = blocks, packing
        is_whole = [tuple(size)[::step] == (rows, length) and tuple(stride)[::step] == (length, 1) for step in (1, -1)]
        self.row_dim = is_whole.index(True) if any(is_whole) and dtype in _KERNEL_DTYPES else None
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
        # The road through __torch_dispatch__ has the same result, and takes several times as long.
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
        for position, argument in enumerate(func._schema.arguments):
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            for value in tree_leaves(given) if argument.is_write else ():
                if isinstance(value, cls):
                    raise _refusal(f"{func.overloadpacket.__name__}()", value)
        if func.is_view and func is not aten.view.dtype:
            return return_and_correct_aliasing(func, args, kwargs, _view(func, *args, **kwargs))
        args, kwargs = tree_map_only(cls, expand, (args, kwargs))
        return func(*args, **kwargs)


torch.serialization.add_safe_globals([PackedWeight, Packing])


# For a model that has been moved to the CPU: right, and slow.
@torch.library.impl("mydev::dequantize_blocks", "CPU")
def _(blocks: torch.Tensor, format: str, dtype: torch.dtype) -> torch.Tensor:
    import gguf

    result = torch.empty_like(torch.ops.mydev.dequantize_blocks(blocks.to("meta"), format, dtype), device="cpu")
    if blocks.numel():
        result.copy_(torch.from_numpy(gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[format])))
    return result


@torch.library.impl("mydev::block_linear", "CPU")
def _(input: torch.Tensor, blocks: torch.Tensor, format: str, bias: torch.Tensor | None = None) -> torch.Tensor:
    return F.linear(input, torch.ops.mydev.dequantize_blocks(blocks, format, input.dtype), bias)


def expand(weight: PackedWeight) -> torch.Tensor:
    dtype = weight.dtype if weight.dtype in _KERNEL_DTYPES else torch.float32
    matrix = torch.ops.mydev.dequantize_blocks(weight.blocks, weight.packing.format, dtype)
    return matrix.to(weight.dtype).as_strided(*_view_of(weight))


def _view_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _has_rows_along(weight: torch.Tensor, dim: int) -> bool:
    return isinstance(weight, PackedWeight) and weight.row_dim == dim


def _is_linear_layer(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        return _has_rows_along(weight, 0) and not weight.requires_grad and not isinstance(input, PackedWeight)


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
    weight.blocks, weight.packing, weight.row_dim = value.blocks, value.packing, value.row_dim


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
    target.blocks.copy_(source.blocks, non_blocking)
    return target


def _embedding(weight: PackedWeight, indices: torch.Tensor, *for_gradients: Any) -> torch.Tensor | None:
    if not _has_rows_along(weight, 0):
        return None
    return torch.ops.mydev.dequantize_blocks(F.embedding(indices, weight.blocks), weight.packing.format, weight.dtype)


def _mm(input: torch.Tensor, weight: PackedWeight) -> torch.Tensor | None:
    if not _has_rows_along(weight, 1):
        return None
    return torch.ops.mydev.block_linear(input, weight.blocks, weight.packing.format)


def _addmm(bias: torch.Tensor, input: torch.Tensor, weight: PackedWeight, **scales: Any) -> torch.Tensor | None:
    if not _has_rows_along(weight, 1) or scales or bias.shape != weight.shape[1:]:
        return None
    return torch.ops.mydev.block_linear(input, weight.blocks, weight.packing.format, bias)


_PACKED_OPS: dict[Any, Callable[..., torch.Tensor | None]] = {
    aten._to_copy.default: _to_copy,
    aten.clone.default: _to_copy,
    aten.copy_.default: _copy,
    aten.embedding.default: _embedding,
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
}
