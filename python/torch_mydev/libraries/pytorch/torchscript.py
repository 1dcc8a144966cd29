"""Lets stock PyTorch load TorchScript that was saved from mydev.

Its loader parses each tensor's device before it applies `map_location`, and knows ours only as "privateuseone".
"""

import io
import pickletools
import struct
from pathlib import Path
from typing import Any

import torch

from torch_mydev import _C
from torch_mydev.patches import Function, patch

_FEATURE = "TorchScript files that load without torch_mydev"


def register() -> None:
    for owner in ("ScriptModule", "ScriptFunction"):
        patch(f"torch._C:{owner}.save", feature=_FEATURE)(_save)
        patch(f"torch._C:{owner}.save_to_buffer", feature=_FEATURE)(_save_to_buffer)


def _save(original: Function, self: Any, /, filename: str, *args: Any, **kwargs: Any) -> None:
    original(self, filename, *args, **kwargs)
    if _C.has_started() and Path(filename).is_file() and (archive := _retag_archive(filename)):
        Path(filename).write_bytes(archive)


def _save_to_buffer(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> bytes:
    archive = original(self, *args, **kwargs)
    return (_C.has_started() and _retag_archive(io.BytesIO(archive))) or archive


def _retag_archive(source: str | io.BytesIO) -> bytes | None:
    """None if no tensor is on mydev."""
    reader: Any = torch._C.PyTorchFileReader(source)
    names = reader.get_all_records()
    pickles = {name: reader.get_record(name) for name in names if name.endswith(".pkl") and "/" not in name}
    retagged = {name: _retag_pickle(data) for name, data in pickles.items()}
    if retagged == pickles:
        return None
    archive = io.BytesIO()
    writer: Any = torch._C.PyTorchFileWriter(archive)
    for name in names:
        data = retagged[name] if name in retagged else reader.get_record(name)
        writer.write_record(name, data, len(data))
    writer.write_end_of_file()
    return archive.getvalue()


def _retag_pickle(data: bytes) -> bytes:
    ops = list(pickletools.genops(data))
    ends = [position for _, _, position in ops[1:]] + [len(data)]
    pieces = [data[position:end] for (_, _, position), end in zip(ops, ends, strict=True)]
    # A device's name may be the user's text too, under the same entry of the memo. So each use is spelled out.
    memo: dict[int, Any] = {}
    pushes: list[tuple[int, Any]] = []
    for index, (op, value, _) in enumerate(ops):
        if op.name.endswith("BINPUT"):
            memo[value] = pushes[-1][1]  # type: ignore[index]
            continue
        if op.name.endswith("BINGET") and _is_device(value := memo[value]):  # type: ignore[index]
            pieces[index] = _string(str(value))
        # A storage is (..., device, size) and then this op.
        if op.name == "BINPERSID" and _is_device(pushes[-3][1]):
            pieces[pushes[-3][0]] = _string(pushes[-3][1].replace("mydev", "privateuseone"))
        pushes.append((index, value))
    return b"".join(pieces)


def _is_device(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("mydev:")


def _string(text: str) -> bytes:
    encoded = text.encode()
    return b"X" + struct.pack("<I", len(encoded)) + encoded
