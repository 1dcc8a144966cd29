import pytest
import torch
from torch import nn


def test_views_share_memory(device):
    base = torch.zeros(2, 6, device=device)
    for view in (base.ravel(), base.reshape(3, 4), base.t(), base.unfold(1, 2, 2), base.view(torch.int32)):
        assert view.data_ptr() == base.data_ptr()
    base.ravel()[7] = 5
    assert base[1, 1].item() == 5


def test_moving_a_module_keeps_tied_weights_tied(device):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    for target in (device, f"mydev:{torch.mydev.device_count() - 1}", "cpu"):
        model.to(target)
        assert model[0].weight is model[1].weight is weight
        assert weight.device == torch.device(target)


def test_resizing_keeps_the_contents_and_the_views(device):
    tensor = torch.arange(4.0).to(device)
    view = tensor[1:3]
    tensor.resize_(100_000)
    tensor[2] = -1
    assert tensor[:4].tolist() == [0, 1, -1, 3] and view.tolist() == [1, -1]


def test_set_views_another_storage_or_none(device):
    source = torch.arange(6.0).to(device)
    alias = torch.empty(0, device=device).set_(source.untyped_storage(), 1, (2,), (3,))
    assert alias.tolist() == [1, 4]
    assert alias.set_(source).is_set_to(source)
    assert alias.set_().shape == (0,) and source.numel() == 6


def test_an_out_argument_grows_in_its_own_storage(device):
    out = torch.empty(0, device=device)
    storage = out.untyped_storage()
    assert torch.add(torch.ones(300, device=device), 2, out=out) is out
    assert out.tolist() == [3] * 300 and storage.data_ptr() == out.data_ptr()


@pytest.mark.devices(12)
def test_results_stay_on_their_operands_device():
    x = torch.ones(2, device="mydev:11")
    assert (x + x).device == (x * torch.tensor(2)).device == torch.device("mydev:11")
    assert torch.mydev.current_device() == 0


@pytest.mark.parametrize("other", ["cpu", pytest.param("mydev:1", marks=pytest.mark.devices(2))])
def test_mixed_devices_name_the_op_the_argument_and_the_cure(device, other):
    here, there = torch.ones(2, 2, device=device), torch.ones(2, 2, device=other)
    with pytest.raises(RuntimeError) as error:
        torch.mm(here, there)
    assert str(error.value).startswith(
        f"mm(): Expected all tensors to be on the same device, but 'mat2' is on {other} and 'self' on mydev:0. "
        'Move it with .to("mydev:0").'
    )
    with pytest.raises(RuntimeError, match=rf"cat\(\): .* one of 'tensors' is on {other} and another on mydev:0"):
        torch.cat([here, there])
    assert (here + here).tolist() == [[2, 2], [2, 2]]


def test_a_cpu_scalar_tensor_may_be_read_but_not_written(device):
    on_device = torch.tensor(2.0, device=device)
    assert (torch.tensor(3.0) * on_device).item() == 6
    with pytest.raises(RuntimeError, match="'self' is on cpu and 'other' on mydev:0"):
        torch.tensor(3.0).mul_(on_device)


WRITES = {
    "in place": lambda x: x.add_(1),
    "through a view": lambda x: x.view(2, 2).add_(1),
    "out": lambda x: torch.add(x, 1, out=x),
    "copy": lambda x: x.copy_(torch.arange(1.0, 5)),
    "list": lambda x: torch._foreach_add_([x], 1),
    "after resizing": lambda x: x.resize_(9).resize_(4).add_(1),
    "after data_ptr": lambda x: x.data_ptr() and x.add_(1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_lazy_clone_shares_memory_until_a_write(write):
    last = torch.device("mydev", torch.mydev.device_count() - 1)
    tensors = [torch.arange(4.0).to(last)]
    tensors += [tensors[0]._lazy_clone(), tensors[0]._lazy_clone()]
    assert (tensors[0] + tensors[1]).tolist() == [0, 2, 4, 6] and all(map(torch._C._is_cow_tensor, tensors))
    for count, tensor in enumerate(tensors, start=1):
        write(tensor)
        assert [item.tolist() for item in tensors] == [[1, 2, 3, 4]] * count + [[0, 1, 2, 3]] * (3 - count)
        assert tensor.untyped_storage().device == last
