"""mode="reduce-overhead": a compiled graph's launches are captured once, and replayed as one device graph.

Results are never overwritten: a recording is replayed only after its last results have been dropped.
"""

import dataclasses
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _reinterpret_tensor

from torch_mydev.device.graphs import Graph, graph
from torch_mydev.device.streams import StreamContext, current_stream, is_current_stream_capturing

Call = Callable[[list[Any]], Sequence[Any]]

# Each holds its own memory. Beyond these limits, those out of use make room, or kernels are launched one by one.
_MAX_RECORDINGS = 32
_MAX_RECORDINGS_OF_A_CALL = 3
_MAX_CALLS_REMEMBERED = 1024


def never_captured(call: Call) -> Call:
    """For a graph that also writes a CPU tensor, as a compiled optimizer does its count of steps."""

    def checked(arguments: list[Any]) -> Sequence[Any]:
        if is_current_stream_capturing():
            raise RuntimeError(
                "cannot write a CPU tensor in a compiled function during graph capture: no replay would. Move the "
                "tensor to the device; for an optimizer, pass capturable=True."
            )
        return call(arguments)

    return checked


def _storage_id(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _span(tensor: torch.Tensor) -> torch.Tensor:
    """All memory from a tensor's first element to its last, which copies whole whatever the strides."""
    length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _reinterpret_tensor(tensor, (length if tensor.numel() else 0,), (1,), 0)


class _View(NamedTuple):
    """A result, as a view of the recording's own tensor or of the argument at a position."""

    base: torch.Tensor | int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Recording:
    def __init__(self, call: Call, arguments: list[Any], in_place: Collection[int], device: int) -> None:
        tensors = {i: argument for i, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)}
        self._copies = {i: torch.empty_like(_span(tensor)) for i, tensor in tensors.items() if i not in in_place}
        self._graph = Graph()
        owners = {(_storage_id(tensor), tensor.dtype): i for i, tensor in tensors.items() if i in in_place}
        self._results = [self._describe(result, owners, tensors) for result in self._capture(call, arguments, device)]
        bases = [view.base for view in self._results if isinstance(view, _View)]
        storages = {_storage_id(base) for base in bases if isinstance(base, torch.Tensor)}
        self._idle_counts = {storage: torch._C._storage_Use_Count(storage) for storage in storages}

    def _capture(self, call: Call, arguments: list[Any], device: int) -> Sequence[Any]:
        fixed = list(arguments)
        for i, copy in self._copies.items():
            fixed[i] = _reinterpret_tensor(copy, tuple(arguments[i].shape), arguments[i].stride(), 0)
        with StreamContext(current_stream(device)), graph(self._graph):
            return call(fixed)

    @staticmethod
    def _describe(result: Any, owners: dict[Any, int], arguments: dict[int, torch.Tensor]) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        if (owner := owners.get((_storage_id(result), result.dtype))) is None:
            return _View(result, tuple(result.shape), result.stride(), 0)
        offset = int(result.storage_offset() - arguments[owner].storage_offset())
        return _View(owner, tuple(result.shape), result.stride(), offset)

    def is_idle(self) -> bool:
        return all(torch._C._storage_Use_Count(storage) <= count for storage, count in self._idle_counts.items())

    def replay(self, arguments: list[Any]) -> list[Any]:
        for i, copy in self._copies.items():
            copy.copy_(_span(arguments[i]))
        self._graph.replay()

        def fresh(view: _View) -> torch.Tensor:
            return _reinterpret_tensor(arguments[view.base] if isinstance(view.base, int) else view.base, *view[1:])

        results = [fresh(result) if isinstance(result, _View) else result for result in self._results]
        arguments.clear()
        return results


@dataclasses.dataclass
class _KindOfCall:
    last_call: int
    recordings: list[_Recording] = dataclasses.field(default_factory=list)


class Replayed:
    """Wraps Inductor's `call`. Tensors at the positions `in_place` are used where they lie; the others are copied."""

    def __init__(self, call: Call, in_place: Collection[int], device: int) -> None:
        self._call = call
        self._in_place = frozenset(in_place)
        self._device = device
        self._kinds: dict[Hashable, _KindOfCall] = {}  # The one that was called last is last.
        self._calls = 0
        self._room = _MAX_RECORDINGS
        self._can_capture = True
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        if self._can_capture and not is_current_stream_capturing():
            with self._lock:
                if recording := self._find_recording(arguments):
                    return recording.replay(arguments)
        return self._call(arguments)

    def _key(self, arguments: list[Any]) -> Hashable:
        def describe(i: int, argument: Any) -> Hashable:
            if not isinstance(argument, torch.Tensor):
                return argument
            return argument.shape, argument.stride(), argument.data_ptr() if i in self._in_place else None

        context = current_stream(self._device).stream_id, torch.is_inference_mode_enabled()
        return context, *(describe(i, argument) for i, argument in enumerate(arguments))

    def _find_recording(self, arguments: list[Any]) -> _Recording | None:
        key = self._key(arguments)
        self._calls += 1
        if (kind := self._kinds.pop(key, None)) is None:
            # A first call is not recorded: it compiles the kernels, and may be the only one of its kind.
            self._kinds[key] = _KindOfCall(self._calls)
            if len(self._kinds) > _MAX_CALLS_REMEMBERED:
                self._room += len(self._kinds.pop(next(iter(self._kinds))).recordings)
            return None
        self._kinds[key] = kind
        previous_call, kind.last_call, recordings = kind.last_call, self._calls, kind.recordings
        if idle := next((recording for recording in recordings if recording.is_idle()), None):
            return idle
        if len(recordings) == _MAX_RECORDINGS_OF_A_CALL or not self._make_room(previous_call):
            return None
        try:
            recordings.append(_Recording(self._call, arguments, self._in_place, self._device))
        except RuntimeError as error:
            # Nothing has run. If the fault is not the capture's, the plain call raises it again.
            self._can_capture = False
            torch._logging.getArtifactLogger("torch._inductor.compile_fx", "cudagraphs").warning(
                "skipping mydev graphs: %s", error
            )
            return None
        self._room -= 1
        return recordings[-1]

    def _make_room(self, unused_since: int) -> bool:
        """Drops only what has gone unused, or calls of many kinds that take turns would each be captured anew."""
        if self._room == 0:
            oldest = next(kind for kind in self._kinds.values() if kind.recordings)
            if oldest.last_call < unused_since:
                self._room += len(oldest.recordings)
                oldest.recordings.clear()
        return self._room > 0
