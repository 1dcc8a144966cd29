"""nn.DataParallel, and the copies that it is made of."""

import copy

import pytest
import torch
from cpu_reference import noise
from torch import nn
from torch.nn.parallel import comm

pytestmark = [pytest.mark.devices(3), pytest.mark.filterwarnings("error")]
if torch.__version__ < "2.12":
    # That release's autograd compares the streams of different devices, whatever their type.
    pytestmark.append(pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream"))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 2))


def watch(model):
    seen = set()
    model[0].register_forward_hook(lambda module, inputs, output: seen.add((output.device.index, output.dtype)))
    return seen


@pytest.mark.parametrize("source", ["cpu", "mydev:0"])
@pytest.mark.parametrize("ids", [[0], [0, 1, 2], [2, 0]])
def test_outputs_and_gradients_are_those_of_one_device(ids, source):
    reference, rows = network(), noise(5, 8).requires_grad_()
    model, inputs = copy.deepcopy(reference).to(f"mydev:{ids[0]}"), rows.detach().to(source).requires_grad_()
    seen = watch(model)
    output = nn.DataParallel(model, ids)(inputs)
    output.square().sum().backward()
    reference(rows).square().sum().backward()
    assert output.device.index == ids[0] and seen == {(index, torch.float32) for index in ids}
    actual = [output, inputs.grad, *(weight.grad for weight in model.parameters())]
    expected = [reference(rows), rows.grad, *(weight.grad for weight in reference.parameters())]
    torch.testing.assert_close(actual, expected, check_device=False)


def test_a_module_runs_where_it_is_until_it_comes_to_mydev():
    parallel, rows = nn.DataParallel(network()), noise(3, 8)
    expected = parallel(rows)
    assert torch.equal(expected, network()(rows))
    seen = watch(parallel.module)
    with torch.no_grad():
        torch.testing.assert_close(parallel.to("mydev")(rows).cpu(), expected)
    assert {index for index, _ in seen} == {0, 1, 2}


def test_every_replica_runs_under_the_callers_autocast(device):
    model = network().to(device)
    seen = watch(model)
    with torch.autocast("mydev", torch.bfloat16):
        output = nn.parallel.data_parallel(model, noise(4, 8), [0, 1], output_device=2)
    assert output.device.index == 2 and seen == {(0, torch.bfloat16), (1, torch.bfloat16)}


def test_the_copies_place_their_values(device):
    whole = torch.arange(6.0, device=device)
    parts = comm.scatter(whole, [1, 2], chunk_sizes=[2, 4])
    assert [(part.device.index, part.tolist()) for part in parts] == [(1, [0, 1]), (2, [2, 3, 4, 5])]
    assert torch.equal(comm.gather(parts, destination="cpu"), whole.cpu())
    assert torch.equal(comm.gather(comm.scatter(-whole, out=parts), out=torch.empty_like(whole)), -whole)
    assert torch.equal(comm.reduce_add(comm.broadcast(whole, [0, 1, 2]), 0), 3 * whole)
    with pytest.raises(RuntimeError, match=r"broadcast\(\): 'out' must have the shapes"):
        comm.broadcast(whole[:1], out=parts)
