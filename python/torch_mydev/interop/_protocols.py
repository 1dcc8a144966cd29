"""What DLPack and the array interfaces call dtypes and streams."""

import torch

from torch_mydev.device import streams

# Little-endian, without the character that says so.
TYPESTR_OF_DTYPE = {
    torch.bool: "b1",
    torch.uint8: "u1",
    torch.uint16: "u2",
    torch.uint32: "u4",
    torch.uint64: "u8",
    torch.int8: "i1",
    torch.int16: "i2",
    torch.int32: "i4",
    torch.int64: "i8",
    torch.float16: "f2",
    torch.float32: "f4",
    torch.float64: "f8",
    torch.complex64: "c8",
    torch.complex128: "c16",
}
DTYPE_OF_TYPESTR = {typestr: dtype for dtype, typestr in TYPESTR_OF_DTYPE.items()}

# Both protocols forbid 0, which is ambiguous in CUDA.
_LEGACY_DEFAULT_STREAM = 1


def current_stream_number(device: torch.device | int) -> int:
    return streams.current_stream(device).mydev_stream or _LEGACY_DEFAULT_STREAM


def stream_with_number(number: int | None, device: torch.device | int) -> streams.Stream:
    if number is None or number == _LEGACY_DEFAULT_STREAM:
        return streams.default_stream(device)
    if number <= 0:
        raise ValueError(f"{number} does not name a CUDA stream. The default stream is 1.")
    return streams.ExternalStream(number, device)
