import copy
import pickle
import zipfile

import pytest
import safetensors.torch
import torch


@pytest.fixture
def state():
    base = torch.arange(12.0).view(3, 4).to(f"mydev:{torch.mydev.device_count() - 1}")
    return {"base": base, "column": base[1:, 2], "half": base.bfloat16(), "empty": base.new_empty(0, 2)}


def assert_same(loaded, state, device):
    assert {tensor.device for tensor in loaded.values()} == {torch.device(device)}
    on_cpu = [{key: tensor.cpu() for key, tensor in tensors.items()} for tensors in (loaded, state)]
    torch.testing.assert_close(*on_cpu, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{}, {"weights_only": False}, {"mmap": True}, {"map_location": "cpu"}, {"map_location": "mydev:0"}]
)
def test_load_keeps_values_and_sharing_and_honours_its_options(state, tmp_path, options):
    torch.save(state, tmp_path / "state.pt")
    loaded = torch.load(tmp_path / "state.pt", **options)
    assert_same(loaded, state, options.get("map_location", state["base"].device))
    assert loaded["column"].untyped_storage().data_ptr() == loaded["base"].data_ptr()


def test_the_old_file_format_pickle_and_deepcopy_keep_the_device(state, tmp_path):
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    old = torch.load(tmp_path / "old.pt", weights_only=False)
    for loaded in (old, pickle.loads(pickle.dumps(state)), copy.deepcopy(state)):
        assert_same(loaded, state, state["base"].device)
        assert loaded["base"].data_ptr() != state["base"].data_ptr()


def save_with_tag(tensor, tag, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: tag)
        torch.save(tensor, path)
    assert any(tag.encode() in zipfile.ZipFile(path).read(name) for name in zipfile.ZipFile(path).namelist())


def test_a_checkpoint_from_cuda_loads_onto_mydev(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    save_with_tag(torch.arange(3), "cuda:0", tmp_path / "cuda.pt", monkeypatch)
    loaded = torch.load(tmp_path / "cuda.pt")
    assert (loaded.device, loaded.tolist()) == (torch.device("mydev:0"), [0, 1, 2])
    assert torch.load(tmp_path / "cuda.pt", map_location="cpu").is_cpu


def test_a_checkpoint_from_an_absent_device_asks_for_map_location(tmp_path, monkeypatch):
    save_with_tag(torch.arange(3), "mydev:70", tmp_path / "far.pt", monkeypatch)
    with pytest.raises(RuntimeError, match="map_location"):
        torch.load(tmp_path / "far.pt")


def test_our_checkpoint_loads_without_this_package(state, tmp_path, run_python):
    torch.save(state, tmp_path / "state.pt")
    code = f"""
        import torch
        print(torch.load({str(tmp_path / "state.pt")!r}, map_location="cpu")["column"], hasattr(torch, "mydev"))
    """
    done = run_python(code, MYDEV_AUTOLOAD=None)
    assert done.stdout == "tensor([ 6., 10.]) False\n", done.stderr


def test_safetensors_saves_from_the_device_and_loads_to_an_ordinal(state, tmp_path):
    del state["column"]
    safetensors.torch.save_file(state, tmp_path / "state.safetensors")
    device = state["base"].device
    assert_same(safetensors.torch.load_file(tmp_path / "state.safetensors", device=device.index), state, device)


def test_a_generator_survives_pickling(device):
    generator = torch.Generator(device).manual_seed(3)
    generator.set_offset(8)
    restored = pickle.loads(pickle.dumps(generator))
    assert (restored.device, restored.initial_seed(), restored.get_offset()) == (generator.device, 3, 8)
