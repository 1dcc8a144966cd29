"""Weights that the host engine keeps packed never go stale, and never outlive or outgrow their bounds."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_mydev import interop

pytestmark = pytest.mark.host_engine

SIZE = 128
WEIGHT_BYTES = SIZE * SIZE * 4
# Without kernels of our own for this processor, nothing is packed.
PACKED_BYTES = WEIGHT_BYTES if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else 0


def packed_bytes():
    return torch.ops.mydev.packed_weight_bytes()


def read(weight, times=1):
    """The weight as products see it."""
    identity = torch.eye(SIZE, device=weight.device)
    with torch.no_grad():
        return [F.linear(identity, weight).T for _ in range(times)][-1]


def packed_weight():
    weight = torch.nn.Parameter(torch.randn(SIZE, SIZE, device="mydev"))
    before = packed_bytes()
    read(weight, times=3)
    assert packed_bytes() - before == PACKED_BYTES
    return weight


def step(optimizer, **options):
    def write(weight):
        weight.grad = torch.ones_like(weight)
        optimizer([weight], lr=0.1, **options).step()

    return write


WRITES = {
    "add_": lambda w: w.add_(1),
    "data": lambda w: w.data.mul_(2),
    "data_assigned": lambda w: setattr(w, "data", w.data + 1),
    "element": lambda w: w.__setitem__((5, 7), 99),
    "index_put": lambda w: w.__setitem__(torch.tensor([1, 3]), 0),
    "view": lambda w: w.detach().view(torch.int32)[3].zero_(),
    "copy_from_cpu": lambda w: w.copy_(torch.ones(SIZE, SIZE)),
    "out": lambda w: torch.sin(w + 1, out=w.data),
    "product_out": lambda w: torch.mm(w + 1, w + 2, out=w.data),
    "random": lambda w: w.normal_(),
    "foreach": lambda w: torch._foreach_add_([w], 1),
    "storage_fill": lambda w: w.untyped_storage().fill_(0),
    "storage_copy": lambda w: w.untyped_storage().copy_(torch.ones(SIZE, SIZE).untyped_storage()),
    "dlpack": lambda w: torch.from_dlpack(w.detach()).add_(1),
    "set_": lambda w: w.set_(w + 1),
    "sgd": step(torch.optim.SGD, foreach=False),
    "adam_foreach": step(torch.optim.Adam, foreach=True),
    "adam_fused": step(torch.optim.Adam, fused=True),
}


@pytest.mark.parametrize("route", WRITES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_by_any_route_is_seen(route, mode):
    with mode():
        weight = packed_weight()
        old = weight.cpu()
        WRITES[route](weight)
        assert not torch.equal(weight.cpu(), old)
        assert torch.equal(read(weight).cpu(), weight.cpu())


def test_exported_memory_is_not_kept_packed():
    weight = packed_weight()
    before = packed_bytes()
    array = np.from_dlpack(interop.export(weight.detach()))
    for value in (1, 2):
        array[:] = value
        assert read(weight, times=4).eq(value).all()
    assert before - packed_bytes() == PACKED_BYTES


def test_packing_does_not_change_a_bit():
    x, weight = torch.randn(9, 1000, device="mydev"), torch.randn(70, 1000, device="mydev")
    first, *later = (F.linear(x, weight) for _ in range(5))
    assert all(torch.equal(first, result) for result in later)


def test_views_of_one_buffer_are_packed_apart():
    weights = torch.randn(2, SIZE, SIZE, device="mydev")
    for weight in (weights[0], weights[1], weights[0].T):
        assert torch.equal(read(weight, times=4), weight)


def test_panels_die_with_their_weight():
    weight = packed_weight()
    before = packed_bytes()
    del weight
    assert before - packed_bytes() == PACKED_BYTES


def test_a_weight_in_training_is_not_kept_packed():
    weight = packed_weight()
    before = packed_bytes()
    for _ in range(5):
        weight.data.add_(1)
        read(weight)
        assert before - packed_bytes() == PACKED_BYTES


@pytest.mark.parametrize("weights_that_fit", [0, 2])
def test_the_limit_bounds_what_is_packed(run_python, weights_that_fit):
    code = f"""
        import torch, torch_mydev
        weights = [torch.ones({SIZE}, {SIZE}, device="mydev") for _ in range(4)]
        assert all((weight @ weight).eq({SIZE}).all() for weight in weights * 4)
        print(torch.ops.mydev.packed_weight_bytes())
    """
    result = run_python(code, MYDEV_PACKED_WEIGHTS_LIMIT=weights_that_fit * WEIGHT_BYTES)
    assert result.stdout.strip() == str(weights_that_fit * PACKED_BYTES), result.stderr


def test_a_bad_limit_is_named(run_python):
    result = run_python("import torch, torch_mydev; torch.ones(1, device='mydev')", MYDEV_PACKED_WEIGHTS_LIMIT="lots")
    assert "MYDEV_PACKED_WEIGHTS_LIMIT: 'lots' is not a size" in result.stderr
