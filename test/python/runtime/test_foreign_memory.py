"""Memory of other libraries on the CUDA engine. Numba allocates it."""

import gc
import weakref

import numpy
import pytest
import torch
from numba import cuda
from torch_mydev import interop, sim

pytestmark = pytest.mark.simulator


def pinned_by_numba(count):
    """A float32 tensor, and a weak reference to what owns its memory."""
    owner = cuda.pinned_array(count, numpy.float32)
    return torch.from_numpy(owner).fill_(3), weakref.ref(owner)


def test_copies_with_foreign_pinned_memory_do_not_wait_and_keep_it_alive(device):
    (source, owner), (target, _) = pinned_by_numba(5 << 20), pinned_by_numba(2)
    assert source.is_pinned() and source[7:].is_pinned() and not torch.ones(2).is_pinned()
    waits = sim.counters()["synchronizations"]
    uploaded = source.to(device, non_blocking=True)
    target.zero_().copy_(uploaded[-2:], non_blocking=True)
    assert sim.counters()["synchronizations"] == waits
    last, last_owner = pinned_by_numba(2)
    uploaded[:2].copy_(last, non_blocking=True)
    del source, last
    assert last_owner() is not None
    torch.mydev.synchronize()
    assert target.tolist() == [3, 3]
    assert owner() is None and last_owner() is None


def test_a_graph_uploads_from_foreign_pinned_memory(device):
    (source, owner), graph = pinned_by_numba(2), torch.mydev.Graph()
    with torch.mydev.graph(graph):
        uploaded = source.to(device, non_blocking=True)
    source.fill_(5)
    del source
    graph.replay()
    assert uploaded.tolist() == [5, 5] and owner() is not None
    del graph
    gc.collect()
    assert owner() is None


def test_an_array_dropped_during_a_capture_lives_as_long_as_the_graph(device):
    with cuda.gpus[0]:
        array, graph = cuda.to_device(numpy.full(2, 4, numpy.float32)), torch.mydev.Graph()
    owner, borrowed = weakref.ref(array), interop.as_tensor(array)
    with torch.mydev.graph(graph):
        doubled = borrowed * 2
        del array, borrowed
    graph.replay()
    assert doubled.tolist() == [8, 8] and owner() is not None
    del graph
    gc.collect()
    assert owner() is None


def test_numpy_gets_a_copy_on_the_cpu_unless_it_forbids_one(device):
    exported = interop.export(torch.arange(3, device=device))
    assert numpy.from_dlpack(exported, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError):
        numpy.from_dlpack(exported, device="cpu", copy=False)


def test_a_tensor_of_another_backend_is_copied_in_and_out(run_python):
    result = run_python(
        """
        import torch, torch._lazy.ts_backend, torch_mydev
        torch._lazy.ts_backend.init()  # The one other backend that a CPU build has.
        source, target = (torch._from_functional_tensor(torch.arange(3.0).to("lazy")) for _ in range(2))
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)):
            ours = torch.zeros(2, 3, device="mydev").copy_(source)
            print(ours.tolist(), target.copy_(ours[1] + 1).cpu().tolist())
        """
    )
    assert result.stdout.strip() == "[[0.0, 1.0, 2.0], [0.0, 1.0, 2.0]] [1.0, 2.0, 3.0]", result.stderr
