"""Capturing work once and replaying it, as torch.cuda.CUDAGraph does."""

from types import TracebackType
from typing import ClassVar

import torch

from torch_mydev import _C
from torch_mydev.device.devices import current_device, synchronize
from torch_mydev.device.memory import empty_cache
from torch_mydev.device.streams import Stream, StreamContext

__all__ = ["CUDAGraph", "Graph", "graph", "graph_pool_handle"]

PoolHandle = tuple[int, int]


def graph_pool_handle() -> PoolHandle:
    """A new private memory pool. Graphs that never run at the same time can share one."""
    return 0, _C.new_pool_id()


class Graph:
    """Recorded work. A replay reads and writes the very tensors that the capture used."""

    def __init__(self) -> None:
        self._recording: _C.Graph | None = None
        self._pool: PoolHandle | None = None

    def capture_begin(self, pool: PoolHandle | None = None, capture_error_mode: str = "global") -> None:
        """Starts to record the current stream. In every error mode, only calls on the captured streams are checked."""
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise ValueError(
                f"capture_error_mode is {capture_error_mode!r}. Use 'global', 'thread_local' or 'relaxed'."
            )
        if self._recording is not None:
            raise RuntimeError("This graph already holds a capture. Call reset(), or make a new Graph.")
        pool = pool or graph_pool_handle()
        self._recording, self._pool = _C.Graph(pool[1]), pool

    def capture_end(self) -> None:
        """Ends the recording, which can then be replayed."""
        self._require_recording("capture_end").end_capture()

    def replay(self) -> None:
        """Queues the work on the current stream, with fresh random numbers."""
        self._require_recording("replay").replay()

    def reset(self) -> None:
        """Forgets the capture, and lets go of its memory."""
        self._recording = self._pool = None

    def pool(self) -> PoolHandle:
        """The graph's memory pool, for another capture to share."""
        if self._pool is None:
            raise RuntimeError("pool(): this graph has no capture yet.")
        return self._pool

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Not needed: every generator that a capture draws from is registered by that."""

    def _require_recording(self, method: str) -> _C.Graph:
        if self._recording is None:
            raise RuntimeError(f"{method}(): this graph has no capture. Make one with torch.mydev.graph().")
        return self._recording


CUDAGraph = Graph


class graph:
    """A context that captures its work into a Graph, on a side stream. If its body raises, the graph stays empty."""

    # Graphs share a pool's memory only if they are captured on the same stream.
    _capture_streams: ClassVar[dict[int, Stream]] = {}

    def __init__(
        self,
        graph: Graph,
        pool: PoolHandle | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        if stream is None:
            if current_device() not in self._capture_streams:
                self._capture_streams[current_device()] = Stream()
            stream = self._capture_streams[current_device()]
        self.capture_stream = stream
        self._graph = graph
        self._options = pool, capture_error_mode
        self._on_stream = StreamContext(stream)

    def __enter__(self) -> None:
        synchronize(self.capture_stream.device)
        empty_cache()  # The private pool cannot use cached memory, and none can be given back during capture.
        self._on_stream.__enter__()
        try:
            self._graph.capture_begin(*self._options)
        except BaseException:
            self._on_stream.__exit__()
            raise

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        complete = False
        try:
            self._graph.capture_end()
            complete = error is None
        except RuntimeError:
            # What the body raised is the cause, and the more useful of the two.
            if error is None:
                raise
        finally:
            self._on_stream.__exit__()
            if not complete:
                self._graph.reset()
