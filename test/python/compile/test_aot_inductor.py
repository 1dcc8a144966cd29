"""AOTInductor's packages, loaded in Python. test_cpp_example.py loads one in C++."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import aoti_compile_and_package, aoti_load_package
from torch.nn.attention.flex_attention import flex_attention

OTHER_ENGINE = "sim" if torch.mydev.engine() == "host" else "host"


class Model(nn.Module):
    """Generated kernels, PyTorch's shims, and an op that has none."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.convolution = nn.Embedding(10, 16), nn.Conv1d(16, 16, 3, padding=1)
        self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 12)

    def forward(self, tokens):
        x = self.norm(self.convolution(self.embedding(tokens).mT).mT).unflatten(2, (2, 8)).transpose(1, 2)
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True).transpose(1, 2).flatten(2)
        x = F.gelu(self.linear(x))
        return x.softmax(1), x.cumsum(1).topk(2).values, x.logcumsumexp(2)


def tokens(length):
    return torch.arange(2 * length).view(2, length) % 10


def assert_matches(package, model, length, device):
    actual = package(tokens(length).to(device))
    assert {str(tensor.device) for tensor in actual} == {device}
    torch.testing.assert_close(actual, model(tokens(length)), rtol=1e-4, atol=1e-4, check_device=False)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    shapes = [{1: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(Model().to("mydev"), (tokens(5).to("mydev"),), dynamic_shapes=shapes)
    return aoti_compile_and_package(program, package_path=str(tmp_path_factory.mktemp("aot") / "model.pt2"))


@pytest.mark.parametrize("index", [0, pytest.param(1, marks=pytest.mark.devices(2))])
def test_a_package_runs_at_any_length_where_it_is_loaded(path, index):
    package = aoti_load_package(path, device_index=index)
    for length in (5, 37):
        assert_matches(package, Model(), length, f"mydev:{index}")


@pytest.mark.parametrize("user_managed", [False, True])
def test_a_package_takes_new_weights(path, device, user_managed):
    package, other = aoti_load_package(path), Model(seed=1)
    weights = copy.deepcopy(other).to(device).state_dict()
    package.load_constants(weights, check_full_update=True, user_managed=user_managed)
    assert_matches(package, other, 5, device)


def test_a_bad_index_raises_and_the_package_stays_usable(path, device):
    package = aoti_load_package(path)
    # An older runner prints a host kernel's message, and raises its own.
    with pytest.raises((RuntimeError, IndexError), match="out of bounds" if torch.__version__ >= "2.13" else None):
        package(tokens(5).to(device) + 10)[0].cpu()
    assert_matches(package, Model(), 5, device)


def test_the_other_engine_refuses_it(path, run_python):
    done = run_python(
        f"import torch, torch_mydev; torch._C._aoti.AOTIModelPackageLoader({path!r}, 'model', False, 1, -1)",
        MYDEV_ENGINE=OTHER_ENGINE,
    )
    assert "engine, which is not the one that runs" in done.stderr


class Unusual(nn.Module):
    """A branch on a transposed operand, ops that take devices and lists, a buffer that changes, and flex_attention."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(12))

    def forward(self, x):
        self.steps += 1
        rows = (2 * x).mT.contiguous()
        chosen = torch.cond(x.sum() > 0, lambda rows: (rows @ x[0, 0]).sin(), lambda rows: rows.cos(), (rows,))
        order = torch.randperm(16, device=x.device).sort().values
        attended = flex_attention(x, x, x, lambda score, b, h, i, j: score * self.steps[(i + j) % 12])
        return chosen, x.index_put((order[:1] * 0,), x[0] + 1), x.nonzero(), x.cpu() + 1, attended


@pytest.mark.slow
def test_a_package_holds_unusual_ops(tmp_path, device):
    x, reference = torch.rand(2, 1, 16, 16, generator=torch.Generator().manual_seed(0)), Unusual()
    program = torch.export.export(Unusual().to(device), (x.to(device),))
    package = aoti_load_package(aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2")))
    for _ in range(2):
        torch.testing.assert_close(package(x.to(device)), reference(x), rtol=1e-4, atol=1e-4, check_device=False)
