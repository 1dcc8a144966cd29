"""The stand-in for NCCL must refuse what NCCL's documentation forbids, or passing on it would mean little."""

import ctypes
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

import pytest
import torch
import torch_mydev

pytestmark = pytest.mark.simulator

INVALID_ARGUMENT, INVALID_USAGE = 4, 5
FLOAT, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


@pytest.fixture
def nccl():
    torch.mydev.init()
    library = ctypes.CDLL(str(Path(torch_mydev.sim.library_path()).with_name("libmydev_sim_nccl.so")))
    library.ncclGetLastError.restype = ctypes.c_char_p
    return library


@pytest.fixture
def comm(nccl):
    driver, context = ctypes.CDLL(torch_mydev.sim.library_path()), c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    unique, handle = UniqueId(), c_void_p()
    assert nccl.ncclGetUniqueId(byref(unique)) == nccl.ncclCommInitRank(byref(handle), 1, unique, 0) == 0
    yield handle
    nccl.ncclCommAbort(handle)
    driver.cuCtxPopCurrent_v2(byref(context))


@pytest.mark.devices(2)
def test_bad_arguments_are_refused(nccl, comm, device):
    values, elsewhere = torch.ones(8, device=device), torch.ones(8, device="mydev:1")
    pinned, own = torch.ones(8).pin_memory(), values.data_ptr()
    torch.mydev.synchronize(device)

    def reduce(send=own, count=4, dtype=FLOAT, op=SUM, root=0, comm=comm, stream=0):
        return nccl.ncclReduce(c_void_p(send), c_void_p(own), c_size_t(count), dtype, op, root, comm, c_void_p(stream))

    assert reduce() == reduce(send=own + 16) == 0
    for text, change in [
        (b"not memory of device 0", {"send": elsewhere.data_ptr()}),
        (b"not memory of device 0", {"send": pinned.data_ptr()}),
        (b"ends before", {"count": 1 << 40}),
        (b"not aligned", {"send": own + 2}),
        (b"overlap", {"send": own + 4}),
        (b"invalid datatype", {"dtype": 99}),
        (b"invalid op", {"op": 5}),
        (b"invalid root", {"root": 1}),
        (b"not a live", {"comm": None}),
        (b"another device's", {"stream": torch.mydev.Stream(1).mydev_stream}),
    ]:
        assert reduce(**change) == INVALID_ARGUMENT and text in nccl.ncclGetLastError(None)
    assert nccl.ncclGroupEnd() == INVALID_USAGE
    assert values.tolist() == [1] * 8
    assert nccl.ncclCommDestroy(comm) == 0 and nccl.ncclCommDestroy(comm) == INVALID_ARGUMENT


def test_a_communicator_cannot_end_before_a_graph_that_uses_it(nccl, comm, device):
    values = torch.ones(8, device=device)
    with torch.mydev.graph(graph := torch.mydev.Graph()):
        data, stream = c_void_p(values.data_ptr()), c_void_p(torch.mydev.current_stream().mydev_stream)
        assert nccl.ncclAllReduce(data, data, c_size_t(8), FLOAT, SUM, comm, stream) == 0
    assert nccl.ncclCommDestroy(comm) == INVALID_USAGE and b"live graph" in nccl.ncclGetLastError(None)
    graph.reset()
    assert nccl.ncclCommDestroy(comm) == 0


def test_an_unmatched_send_hangs_until_it_is_aborted(nccl, comm, device):
    values, error = torch.ones(8, device=device), c_int(0)

    def send():
        torch.mydev.synchronize(device)
        nccl.ncclSend(c_void_p(values.data_ptr()), c_size_t(8), FLOAT, 0, comm, None)
        torch.mydev.synchronize(device)

    sender = threading.Thread(target=send)
    sender.start()
    while sender.is_alive() and not error.value:
        nccl.ncclCommGetAsyncError(comm, byref(error))
        time.sleep(0.01)
    assert error.value == INVALID_USAGE and sender.is_alive()
    assert nccl.ncclCommDestroy(comm) == INVALID_USAGE and b"unfinished" in nccl.ncclGetLastError(None)
    assert nccl.ncclCommAbort(comm) == 0
    sender.join()
