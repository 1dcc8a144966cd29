"""Libraries take their own paths for CUDA, and not those that mydev's patches give them."""

import pytest
import torch


def test_lightning_chooses_its_cuda_accelerator():
    fabric = pytest.importorskip("lightning_fabric")
    for choice in "auto", "gpu":
        chosen = fabric.Fabric(accelerator=choice, devices=1, precision="bf16-mixed")
        assert type(chosen.accelerator) is fabric.accelerators.CUDAAccelerator
    assert chosen.setup(torch.nn.Linear(1, 1))(torch.ones(1).cuda()).is_cuda


def test_safetensors_load_onto_a_gpu(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"x": torch.arange(2).cuda()}, tmp_path / "file")
    assert repr(safetensors.load_file(tmp_path / "file", device="cuda:1")["x"]) == "tensor([0, 1], device='cuda:1')"


def test_hugging_faces_kernels_looks_for_no_cuda_binary():
    backends = pytest.importorskip("kernels._internals.backends")
    assert backends._select_backend(None).name == "cpu"
