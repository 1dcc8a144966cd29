"""Graphs on the host engine: a list of ATen calls on fixed tensors.

They save no time. They are here so that a program with graphs means the same on every engine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from torch_mydev import _C

_MASK_DTYPES = (torch.bool, torch.uint8)


class _Call(NamedTuple):
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: dict[int, torch.Tensor]  # The tensors that the op made, by position among its results.


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _fix(tensor: torch.Tensor) -> torch.Tensor:
    """What a GPU's graph keeps of an operand: its place in memory, or the value of a CPU scalar."""
    return tensor.clone() if tensor.is_cpu and not tensor.is_pinned() else tensor.detach()


def _written(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    if torch.Tag.inplace_view in op.tags:
        return []
    # Unlike the schema itself, this knows that batch norm updates its running statistics.
    schema = torch._C._SchemaInfo(op._schema)
    named = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
    return _tensors([value for name, value in named.items() if schema.is_mutable(name)])


def _waits_for_device(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(index.dtype in _MASK_DTYPES for index in _tensors(args[1]))
    if op is torch.ops.aten.copy_.default:
        non_blocking = args[2] if len(args) > 2 else kwargs.get("non_blocking")
        return any(tensor.is_cpu and not (non_blocking and tensor.is_pinned()) for tensor in args[:2])
    if op is torch.ops.aten._to_copy.default and args[0].is_cpu:
        return not (kwargs.get("non_blocking") and args[0].is_pinned())
    if op is torch.ops.aten._to_copy.default:
        return kwargs.get("device") == torch.device("cpu") and not kwargs.get("non_blocking")
    shape_from_data = torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None
    return shape_from_data or torch.Tag.data_dependent_output in op.tags


class HostGraph(TorchDispatchMode):
    """Starts to capture when it is made. The ops do run, to give their results a place, and are undone at the end."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[_Call] = []
        self._known_storages: set[int] = set()
        self._storages_before: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        generators = (_C.default_generator(index) for index in range(_C.engine_info()["device_count"]))
        self._generators_before = [(generator, generator.get_state()) for generator in generators]
        self._capture: _C.HostCapture | None = _C.HostCapture()
        self.__enter__()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor and not issubclass(kind, torch.nn.Parameter) for kind in types):
            return NotImplemented
        operands = _tensors((args, kwargs))
        places = [kwargs.get("device"), *(tensor.device for tensor in operands)]
        if not any(place is not None and place.type == "mydev" for place in places):
            return op(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if _waits_for_device(op, args, kwargs):
            raise RuntimeError(
                f"{op.overloadpacket.__name__}(): cannot wait for the device during graph capture, when work is "
                "recorded and not run. Move the call out of the captured region."
            )
        return self._record(op, args, kwargs, {_storage_key(tensor) for tensor in operands})

    def _record(self, op: Any, args: Any, kwargs: Any, operand_storages: set[int]) -> Any:
        written = _written(op, args, kwargs)
        self._remember_before(written, pytree.tree_leaves((args, kwargs)))
        result = op(*args, **kwargs)
        made = {
            position: leaf.detach()
            for position, leaf in enumerate(pytree.tree_leaves(result))
            if isinstance(leaf, torch.Tensor) and _storage_key(leaf) not in operand_storages
        }
        if made or written:
            self._known_storages.update(map(_storage_key, made.values()))
            fixed_args, fixed_kwargs = pytree.tree_map_only(torch.Tensor, _fix, (args, kwargs))
            self._calls.append(_Call(op, fixed_args, fixed_kwargs, made))
        return result

    def _remember_before(self, written: list[torch.Tensor], arguments: list[Any]) -> None:
        for tensor in written:
            if _storage_key(tensor) not in self._known_storages and tensor.numel() > 0:
                self._known_storages.add(_storage_key(tensor))
                self._storages_before.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        self._generators_before += [(item, item.get_state()) for item in arguments if isinstance(item, torch.Generator)]

    def end_capture(self) -> None:
        if self._capture is None:
            raise RuntimeError("this graph is not being captured.")
        self.__exit__(None, None, None)
        self._capture.end()
        self._capture = None
        while self._storages_before:
            storage, contents = self._storages_before.pop()
            storage.copy_(contents)
        while self._generators_before:
            generator, state = self._generators_before.pop()
            generator.set_state(state)

    def replay(self) -> None:
        if self._capture is not None or _C.is_current_stream_capturing():
            raise RuntimeError("cannot replay a graph during graph capture. Move the call out of the captured region.")
        with torch.inference_mode(), torch._C._DisableAutocast(), torch._C._AutoDispatchBelowADInplaceOrView():
            for op, args, kwargs, places in self._calls:
                results = pytree.tree_leaves(op(*args, **kwargs))
                for position, place in places.items():
                    place.copy_(results[position])
