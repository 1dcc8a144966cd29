"""Turns the arguments of a Triton launch into the parameters of its PTX."""

import ctypes
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from triton.runtime import _allocation

from torch_mydev import _C

# Gives one argument's parameters, for the device of that index.
_Packer = Callable[[Any, int], Sequence[int | bytes]]

# A tensor map's element types are numbered as in PTX's `tensormap.replace`. These differ in CUtensorMapDataType.
_DRIVER_DATA_TYPES = {8: 10, 9: 8, 10: 9}
_TF32 = 11


def _single(value: float) -> bytes:
    return bytes(ctypes.c_float(value))


_FLOATS: dict[str, Callable[[float], bytes]] = {
    "fp16": struct.Struct("e").pack,
    "bf16": lambda value: _single(value)[2:],  # Triton's own launcher truncates too.
    "fp32": _single,
    "f32": _single,
    "fp64": struct.Struct("d").pack,
}


def _address(value: Any, index: int) -> int:
    if value is None or isinstance(value, int):
        return value or 0
    if not hasattr(value, "data_ptr"):
        raise TypeError(f"it must be a tensor, an address or None, but got {type(value).__name__}")
    address = value.data_ptr()
    # triton.reinterpret() wraps a tensor.
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor) or not (address or tensor.numel()):
        return address
    if tensor.is_mydev:  # type: ignore[attr-defined]
        if (other := tensor.get_device()) != index:
            raise ValueError(
                f"it is on mydev:{other}, but the kernel is launched on the current device, mydev:{index}. "
                f'Launch it inside `with torch.mydev.device({other})`, or move the tensor with .to("mydev:{index}")'
            )
    elif not (tensor.is_cpu and tensor.is_pinned()):
        raise ValueError(
            f'it is on {tensor.device}, and cannot be accessed from Triton on mydev. Move it with .to("mydev:{index}")'
        )
    return address


def _plain_descriptor(value: Any, index: int) -> Sequence[int]:
    """Before sm_90 a descriptor's loads and stores are ordinary ones."""
    layout = (*value.shape, *value.strides)
    rounding = [value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else []
    return (_address(value.base, index), *layout, value.padding == "nan", *rounding, *layout)


def _mapped_descriptor(tile: dict[str, Any]) -> _Packer:
    def pack(value: Any, index: int) -> Sequence[int | bytes]:
        if tile.get("is_im2col"):
            raise NotImplementedError("mydev has no im2col tensor descriptors.")
        sizes = [*value.shape[:-1], value.shape[-1] * (2 if tile["fp4_padded"] else 1)]
        data_type = _TF32 if getattr(value, "round_f32_to_tf32", False) else tile["elem_type"]
        tensor_map = _C.encode_tensor_map(
            index,
            _address(value.base, index),
            sizes,
            [stride * tile["elem_size"] for stride in value.strides],
            tile["block_size"],
            _DRIVER_DATA_TYPES.get(data_type, data_type),
            tile["swizzle"],
            value.padding == "nan",
        )
        return (tensor_map, *value.shape, *value.strides)

    return pack


def _packer(kind: str | tuple[Any, ...], tiles: Iterator[dict[str, Any]]) -> _Packer:
    if isinstance(kind, tuple):
        parts = [_packer(part, tiles) for part in kind]
        return lambda values, index: [
            item for pack, value in zip(parts, values, strict=True) for item in pack(value, index)
        ]
    if kind == "constexpr":
        return lambda value, index: ()
    if kind.startswith("*"):
        return lambda value, index: (_address(value, index),)
    if kind.startswith("tensordesc"):
        tile = next(tiles, None)
        return _plain_descriptor if tile is None else _mapped_descriptor(tile)
    convert = _FLOATS.get(kind, operator.index)
    return lambda value, index: (convert(value),)


class Launcher:
    """Triton makes one for each compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        tiles = iter(getattr(metadata, "tensordesc_meta", None) or ())
        self._packers = {name: _packer(kind, tiles) for name, kind in source.signature.items()}
        self._metadata = metadata
        self._attributes = (metadata.num_ctas, bool(metadata.launch_cooperative_grid), bool(metadata.launch_pdl))

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        kernel: _C.PrebuiltKernel,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Callable[[Any], None] | None,
        exit_hook: Callable[[Any], None] | None,
        *arguments: Any,
    ) -> None:
        metadata = self._metadata
        values = self._pack(arguments, kernel.device)
        grid = (operator.index(x) * metadata.num_ctas, operator.index(y), operator.index(z))
        # They are freed once the kernel is queued, as any temporary is.
        scratch = [
            allocator.get()(grid[0] * grid[1] * grid[2] * size, alignment, stream) if size else None
            for allocator, size, alignment in (
                (_allocation._allocator, metadata.global_scratch_size, metadata.global_scratch_align),
                (_allocation._profile_allocator, metadata.profile_scratch_size, metadata.profile_scratch_align),
            )
        ]
        try:
            values += [_address(memory, kernel.device) for memory in scratch]
        except (TypeError, ValueError) as error:
            raise type(error)(f"{metadata.name}() cannot take what triton.set_allocator() gave: {error}.") from None
        if enter_hook is not None:
            enter_hook(launch_metadata)
        kernel.launch(stream, grid, 32 * metadata.num_warps, metadata.shared, self._attributes, tuple(values))
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _pack(self, arguments: Sequence[Any], index: int) -> list[int | bytes]:
        kernel = self._metadata.name
        values: list[int | bytes] = []
        # A signature may leave out the constants at its end, and so may a call.
        for (name, pack), argument in zip(self._packers.items(), arguments, strict=False):
            try:
                values += pack(argument, index)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{kernel}() cannot take the argument '{name}': {error}.") from None
        return values
