"""Compare mode: each op that runs on mydev runs on the CPU too, and the first disagreement raises."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten

# Their results hold memory that nobody has written yet, or they do nothing that the CPU could repeat.
_NOT_COMPARABLE = {
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
    aten.record_stream,
    aten.resize_,
    aten.resize_as_,
    aten.set_,
    aten.is_set_to,
}
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 4e-2, torch.float64: 1e-7, torch.complex128: 1e-7}
_DEFAULT_TOLERANCE = 1e-3
_OWN_CODE = (Path(torch.__file__).parent, Path(__file__).parent)


class MismatchError(AssertionError):
    """An op's result on mydev is not the CPU's."""


def _is_ours(value: object) -> bool:
    device = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(device, torch.device) and device.type == "mydev"


def _on_cpu(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.to("cpu", copy=True)
    return torch.device("cpu") if _is_ours(value) else value


def _describe(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    layout = (
        f"strides {value.stride()}, offset {value.storage_offset()}" if value.layout == torch.strided else value.layout
    )
    return f"{value.dtype} {list(value.shape)} ({layout}) on {value.device}"


def _users_line() -> str:
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _OWN_CODE):
            return f"{frame.filename}:{frame.lineno}: {frame.line}"
    return "the backward pass"


def _named_arguments(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {argument.name: value for argument, value in zip(op._schema.arguments, args, strict=False)} | kwargs


def _written(op: OpOverload, arguments: dict[str, Any]) -> list[Any]:
    return [arguments.get(each.name) for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]


class compare(TorchDispatchMode):
    """Checks each op in the block against the CPU, from the same inputs, and raises MismatchError at the first that
    disagrees. Random ops, and ops that the CPU cannot run, are only listed in `unchecked`.
    """

    def __init__(self, *, rtol: float | None = None, atol: float | None = None) -> None:
        super().__init__()
        self._rtol, self._atol = rtol, atol
        self.checked = 0
        self.unchecked: set[str] = set()

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.is_view or op.overloadpacket in _NOT_COMPARABLE or not any(map(_is_ours, tree_leaves((args, kwargs)))):
            return op(*args, **kwargs)
        expected = self._run_on_cpu(op, args, kwargs)
        arguments = _named_arguments(op, args, kwargs)
        inputs = "".join(f"\n  {name}: {_describe(value)}" for name, value in arguments.items())
        result = op(*args, **kwargs)
        if expected is None:
            self.unchecked.add(str(op))
            return result
        try:
            self._assert_close(tree_leaves((result, _written(op, arguments))), expected)
        except AssertionError as difference:
            raise MismatchError(f"{op} disagrees with the CPU at {_users_line()}{inputs}\n{difference}") from None
        self.checked += 1
        return result

    @staticmethod
    def _run_on_cpu(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
        if torch.Tag.nondeterministic_seeded in op.tags or op.namespace == "c10d":
            return None
        cpu_args, cpu_kwargs = tree_map(_on_cpu, (args, kwargs))
        try:
            result = op(*cpu_args, **cpu_kwargs)
        except (RuntimeError, IndexError):
            return None
        return tree_leaves((result, _written(op, _named_arguments(op, cpu_args, cpu_kwargs))))

    def _assert_close(self, actual: list[Any], expected: list[Any]) -> None:
        dtypes = [value.dtype for value in actual if isinstance(value, torch.Tensor)]
        default = max((_TOLERANCES.get(dtype, _DEFAULT_TOLERANCE) for dtype in dtypes), default=_DEFAULT_TOLERANCE)
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            if got is None or wanted is None:
                continue
            got, wanted = torch.as_tensor(got).cpu(), torch.as_tensor(wanted)
            # What an op saves for its backward is each device's own affair, and the CPU often saves nothing.
            if position > 0 and wanted.numel() == 0:
                continue
            inexact = wanted.is_floating_point() or wanted.is_complex()
            rtol, atol = (default * inexact if given is None else given for given in (self._rtol, self._atol))
            torch.testing.assert_close(got, wanted, rtol=rtol, atol=atol, equal_nan=True, check_dtype=position == 0)
