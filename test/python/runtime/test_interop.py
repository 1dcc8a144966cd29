import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch_mydev
from memory_baseline import settle_memory
from numba import cuda
from torch_mydev.interop import as_tensor, export


@pytest.fixture
def last():
    return torch.device("mydev", torch.mydev.device_count() - 1)


def dlpack_only(exported):
    return SimpleNamespace(__dlpack__=exported.__dlpack__, __dlpack_device__=exported.__dlpack_device__)


def interface_only(exported):
    name = "__array_interface__" if torch.mydev.engine() == "host" else "__cuda_array_interface__"
    return SimpleNamespace(owner=exported, **{name: getattr(exported, name)})


def random_view(rng, base):
    view = base.permute(rng.sample(range(3), 3))
    return view[tuple(slice(rng.randrange(size), None, rng.choice([1, 2])) for size in view.shape)]


@pytest.mark.parametrize("protocol", [dlpack_only, interface_only, lambda exported: exported.__dlpack__()])
def test_round_trips_keep_memory_layout_and_device(last, protocol):
    rng = random.Random(0)
    for _ in range(20):
        dtype = rng.choice([torch.bool, torch.int16, torch.float32, torch.complex64])
        view = random_view(rng, torch.arange(60).view(3, 4, 5).to(dtype).to(last))
        back = as_tensor(protocol(export(view)))
        assert (back.device, back.data_ptr(), back.dtype) == (last, view.data_ptr(), dtype)
        assert back.tolist() == view.tolist()
        back.zero_()
        assert not view.cpu().any()


def test_torch_from_dlpack_shares_a_mydev_tensor(last):
    x = torch.arange(4.0).to(last)[1:]
    y = torch.from_dlpack(x)
    assert (y.device, y.data_ptr(), y.tolist()) == (last, x.data_ptr(), [1, 2, 3])


def test_exported_memory_outlives_its_tensor_and_a_resize(last):
    settle_memory()
    before = torch.mydev.memory_allocated(last)
    x = torch.arange(4.0).to(last)
    back = as_tensor(dlpack_only(export(x)))
    x.untyped_storage().resize_(0)
    del x
    assert torch.zeros(4, device=last).tolist() == [0] * 4 and back.tolist() == [0, 1, 2, 3]
    del back
    assert torch.mydev.memory_allocated(last) == before


def test_a_flat_array_is_a_new_object_and_a_strided_one_says_so(device):
    x = torch.zeros(3, 4, device=device)
    flat, column = (interface_only(export(view)).__dict__.popitem()[1] for view in (x.ravel(), x[:, 1]))
    assert (flat["shape"], flat["strides"], flat["data"][0]) == ((12,), None, x.data_ptr())
    assert (column["shape"], column["strides"], column["data"][0]) == ((3,), (16,), x.data_ptr() + 4)


def test_export_refuses_what_a_consumer_would_misread(device):
    x = torch.ones(2, dtype=torch.complex64, device=device)
    for tensor, reason in ((x.conj(), "resolve_conj"), (x.clone().requires_grad_(), "detach"), (x.cpu(), "on cpu")):
        with pytest.raises((BufferError, TypeError), match=reason):
            export(tensor)
    narrow = export(torch.ones(2, dtype=torch.bfloat16, device=device))
    with pytest.raises(TypeError, match="Use DLPack"):
        interface_only(narrow)
    assert as_tensor(dlpack_only(narrow)).dtype == torch.bfloat16


def unshareable_arrays():
    numbers = np.arange(12.0).reshape(3, 4)
    record = np.array([(1, 2.5), (3, 4.5)], dtype=[("tag", "u1"), ("value", "f4")])
    return {
        "read-only": np.broadcast_to(numbers, (2, 3, 4)),
        "negative strides": numbers[::-1, 3::-2],
        "big-endian": (numbers * 1j + 1).astype(">c8"),
        "not aligned": record["value"],
    }


@pytest.mark.parametrize("reason", unshareable_arrays())
def test_unshareable_memory_is_refused_unless_a_copy_is_allowed(last, reason):
    array = unshareable_arrays()[reason]
    with pytest.raises(BufferError, match=f"{reason if torch.mydev.engine() == 'host' else 'on the host'}.*copy=None"):
        as_tensor(array)
    copied = as_tensor(array, device=last, copy=None)
    assert (copied.device, copied.tolist()) == (last, array.tolist())


def test_memory_of_another_device_is_copied_only_on_request(last):
    if last.index == 0:
        pytest.skip("needs two devices")
    foreign = dlpack_only(export(torch.arange(3).to(last)))
    with pytest.raises(BufferError, match=f"another device, {last}"):
        as_tensor(foreign, device="mydev:0")
    moved = as_tensor(foreign, device="mydev:0", copy=None)
    assert (moved.device.index, moved.tolist()) == (0, [0, 1, 2])
    assert as_tensor(foreign, copy=True).data_ptr() != as_tensor(foreign).data_ptr()


def test_what_is_not_an_array_of_numbers_is_refused(device):
    capsule = export(torch.ones(1, device=device)).__dlpack__()
    as_tensor(capsule)
    cases = {"no mask": np.ma.masked_less([1, 2], 2), "no dtype": np.array(["a"]), "neither": [1], "only once": capsule}
    for reason, obj in cases.items():
        with pytest.raises((BufferError, TypeError, ValueError), match=reason):
            as_tensor(obj, copy=None)


def test_empty_and_zero_dimensional_arrays_import():
    assert as_tensor(np.zeros((0, 3), dtype="i2")).shape == (0, 3)
    assert as_tensor(np.float32(1.5), copy=None).tolist() == as_tensor(np.array(1.5), copy=None).tolist() == 1.5


@pytest.mark.host_engine
@pytest.mark.parametrize("to_numpy", [np.asarray, np.from_dlpack])
def test_numpy_round_trips_share_memory_and_keep_the_device(last, to_numpy):
    x = torch.zeros(3, 4, device=last)
    array = to_numpy(export(x.t()[1:]))
    array[0, 2] = 5
    back = as_tensor(array[:, 2])
    back += 1
    assert back.device == last and x[2].tolist() == [0, 6, 1, 1]


@pytest.mark.host_engine
def test_an_imported_array_lives_as_long_as_the_tensor():
    array = np.arange(4.0)
    alive, view = weakref.ref(array), as_tensor(array)[2:]
    del array
    assert alive() is not None and view.tolist() == [2, 3]
    del view
    assert alive() is None


@pytest.mark.host_engine
def test_a_product_sees_what_numpy_wrote_into_a_weight(device):
    layer, x = torch.nn.Linear(512, 512, bias=False).to(device), torch.ones(16, 512, device=device)
    with torch.no_grad():
        for _ in range(4):
            layer(x)
        np.asarray(export(layer.weight.detach()))[:] = 1
        assert layer(x).unique().tolist() == [512]


@pytest.mark.cuda_engine
def test_numba_gets_a_tensors_memory_layout_and_stream(device):
    x = torch.zeros(4, 6, dtype=torch.float16, device=device)
    view = x[1:, ::2]
    with torch.mydev.Stream(device) as stream:
        theirs = cuda.as_cuda_array(export(view))
    assert (theirs.shape, theirs.strides, theirs.dtype) == ((3, 3), (12, 4), np.float16)
    assert theirs.stream.handle.value == stream.cuda_stream
    as_tensor(theirs[1:, 1]).add_(5)
    assert x[:, 2].tolist() == [0, 0, 5, 5] and x.sum().item() == 10
    with pytest.raises(TypeError, match=r"tensor.cpu\(\)"):
        np.asarray(export(view))


@pytest.mark.skipif(torch.mydev.engine() != "cuda", reason="these libraries need a real GPU")
@pytest.mark.parametrize(("library", "function"), [("cupy", "asarray"), ("torch", "from_dlpack")])
def test_round_trips_through_gpu_libraries_share_memory(device, library, function):
    if library == "torch" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    x = torch.zeros(3, 4, device=device)
    theirs = getattr(pytest.importorskip(library), function)(export(x[:, 1]))
    as_tensor(theirs[1:]).add_(5)
    assert x[:, 1].tolist() == [0, 5, 5]


@pytest.mark.simulator
def test_an_import_waits_for_the_producers_stream(run_python):
    code = """
        import numpy, torch
        from numba import cuda
        from torch_mydev.interop import as_tensor, export
        x, producer = torch.zeros(4, device="mydev"), cuda.stream()
        theirs = cuda.as_cuda_array(export(x))
        torch.mydev.synchronize()
        with torch.mydev.Stream():
            theirs.copy_to_device(numpy.ones(4, "float32"), stream=producer)
            for theirs.stream in (0, producer):
                print(as_tensor(theirs)[0].item())
            capsule = export(x.add_(1)).__dlpack__(stream=1)
        print(as_tensor(capsule)[0].item())
    """
    done = run_python(code, MYDEV_SIM_STRICT=1)
    assert done.stdout.split() == ["0.0", "1.0", "2.0"], done.stderr


@pytest.mark.cuda_engine
def test_numbas_memory_is_imported_on_its_own_device_while_it_lives(last):
    with cuda.gpus[last.index]:
        theirs = cuda.device_array(3, np.int32)
        interface = theirs.__cuda_array_interface__
        tensor = as_tensor(theirs).fill_(7)
        torch.mydev.synchronize(last)
        assert (tensor.device, tensor.data_ptr()) == (last, interface["data"][0])
        assert theirs.copy_to_host().tolist() == [7, 7, 7]
        del tensor, theirs
        cuda.current_context().memory_manager.deallocations.clear()
    with pytest.raises(RuntimeError, match="not memory of a CUDA device"):
        as_tensor(SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.simulator
def test_cuda_core_shares_memory_and_streams_and_launches_ptx(run_python, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(torch_mydev.sim.library_path())
    code = """
        import torch
        from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
        from cuda.core.utils import StridedMemoryView
        from torch_mydev.interop import as_tensor, export
        device = Device()
        device.set_current()
        source = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
        kernel = Program(source, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("ptx").get_kernel("twice")

        x, theirs = torch.arange(4.0, device="mydev"), device.create_stream()
        view = StridedMemoryView.from_dlpack(export(x), int(theirs.handle))
        launch(theirs, LaunchConfig(grid=1, block=4), kernel, view.ptr)
        ours = device.create_stream(torch.mydev.current_stream())
        ours.wait(theirs)
        print(x.tolist())

        buffer = device.allocate(16, stream=ours)
        borrowed = as_tensor(buffer).view(torch.float32).copy_(x)
        launch(ours, LaunchConfig(grid=1, block=2), kernel, buffer)
        print(borrowed.tolist())
    """
    done = run_python(code, LD_LIBRARY_PATH=tmp_path, MYDEV_SIM_STRICT=1)
    assert done.stdout.splitlines() == ["[0.0, 2.0, 4.0, 6.0]", "[0.0, 4.0, 4.0, 6.0]"], done.stderr
