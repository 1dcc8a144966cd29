"""Shows how far a long compilation has come."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

_QUIET_SECONDS = 3.0
# In order, each with a module that is on the stack while it lasts.
_STAGES = {
    "torch._dynamo.convert_frame": "tracing Python",
    "torch._functorch.aot_autograd": "tracing ops",
    "torch._inductor.graph": "generating kernels",
    "torch._inductor.async_compile": "building kernels",
}


def _stage(thread: int) -> int | None:
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._current_frames()[thread])}
    return max((number for number, module in enumerate(_STAGES) if module in modules), default=None)


def _watch(thread: int, title: str, new_bar: Callable[..., Any], done: threading.Event) -> None:
    while not done.wait(0.5):
        start, bar, shown = time.monotonic(), None, 0
        while (stage := _stage(thread)) is not None and not done.wait(0.5):
            seconds = time.monotonic() - start
            if seconds >= _QUIET_SECONDS:
                if bar is None:
                    bar = new_bar(total=len(_STAGES), bar_format="{desc} |{bar}|", leave=False)
                bar.update(max(stage - shown, 0))
                shown = max(stage, shown)
                bar.set_description_str(f"{title}: {list(_STAGES.values())[shown]}, {seconds:.0f} s")
        if bar is not None:
            bar.close()


@contextlib.contextmanager
def compile_progress(title: str, new_bar: Callable[..., Any]) -> Iterator[None]:
    """Watches the calling thread. `new_bar` makes a tqdm."""
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threading.get_ident(), title, new_bar, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
