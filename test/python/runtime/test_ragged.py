import numpy as np
import pytest
import torch
from torch_mydev.interop import Ragged, from_awkward, to_awkward

ak = pytest.importorskip("awkward")

LISTS = [[1.0, 2.0, 3.0], [], [4.0], [5.0, 6.0]]


@pytest.fixture
def last():
    return torch.device("mydev", torch.mydev.device_count() - 1)


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (ak.Array(LISTS), torch.Tensor),
        (ak.Array(LISTS)[2:], torch.Tensor),
        (ak.Array(LISTS)[[3, 0]], torch.Tensor),
        (ak.Array(LISTS)[:, 1:], torch.Tensor),
        (ak.Array([[], []]), torch.Tensor),
        (ak.Array(np.ones((2, 3))), torch.Tensor),
        (ak.to_regular(ak.Array([[[1, 2]], [], [[3, 4], [5, 6]]]), axis=2), torch.Tensor),
        (ak.Array([[[1], []], [], [[2, 3]], [[4]]])[1:], Ragged),
        (ak.to_regular(ak.Array([[[1], []], [[2, 3], [4]]]), axis=1), Ragged),
    ],
)
def test_lists_survive_a_round_trip(last, array, kind):
    data = from_awkward(array, device=last, copy=None)
    assert isinstance(data, kind) and (data.values if kind is Ragged else data).device == last
    assert to_awkward(data, copy=None).tolist() == array.tolist()


@pytest.mark.host_engine
def test_a_round_trip_shares_memory_and_keeps_the_device(last):
    values, offsets = torch.arange(1.0, 7.0).to(last), torch.tensor([0, 3, 3, 4, 6]).to(last)
    array = to_awkward(torch.nested.nested_tensor_from_jagged(values, offsets))
    assert array.tolist() == LISTS
    back = from_awkward(array)
    assert (back.device, back.layout) == (last, torch.jagged)
    assert (back.values().data_ptr(), back.offsets().data_ptr()) == (values.data_ptr(), offsets.data_ptr())
    from_awkward(array[2:]).values().neg_()
    assert values.tolist() == [1, 2, 3, -4, -5, -6]


def test_a_jagged_tensor_with_gaps_keeps_its_lengths(device):
    parts = (torch.tensor(part).to(device) for part in ([1.0, 2.0, 3.0, 4.0, 5.0], [0, 3, 5], [2, 1]))
    assert to_awkward(torch.nested.nested_tensor_from_jagged(*parts), copy=None).tolist() == [[1, 2], [4]]


def test_nothing_is_copied_silently():
    with pytest.raises(BufferError, match=r"not next to each other.*copy=None"):
        from_awkward(ak.Array(LISTS)[[3, 0]])


@pytest.mark.simulator
def test_simulated_memory_reaches_awkward_only_as_a_copy(device):
    with pytest.raises(BufferError, match=r"CuPy.*copy=None"):
        to_awkward(torch.ones(2, device=device))


@pytest.mark.parametrize("data", [[[1, None]], [[1], None], [[{"x": 1}]], ["text"], [[1], 2]])
def test_only_lists_of_numbers_are_taken(data):
    with pytest.raises(TypeError, match="only lists of numbers"):
        from_awkward(ak.Array(data), copy=None)
