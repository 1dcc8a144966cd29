import array
import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from cpu_reference import noise
from torch import nn
from torch_mydev import distribute
from torch_mydev.distribute import DeviceGroup, Mirrored, PerReplica, aggregate, resolve, scope

pytestmark = pytest.mark.devices(12)

ALL = [f"mydev:{index}" for index in range(12)]


def places(value):
    return [str(device) for device in value.devices]


def test_names_are_completed_from_scopes_and_then_defaults():
    assert str(resolve("/cpu:0")) == "/job:localhost/replica:0/task:0/device:CPU:0"
    with torch.mydev.device(10):
        assert resolve("mydev").index == resolve().index == 10
    with scope("/job:worker/task:1"), scope(torch.device("mydev:11")):
        assert str(resolve("")) == "/job:worker/replica:0/task:1/device:MYDEV:11"
        assert str(resolve("/task:2/cpu")) == "/job:worker/replica:0/task:2/device:CPU:0"
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(resolve).result().job == "localhost"
    assert resolve().task == 0


@pytest.mark.parametrize(
    ("call", "offender"),
    [
        (lambda: resolve("/job:worker/gpu:0"), "gpu"),
        (lambda: resolve(3), "3"),
        (lambda: DeviceGroup([]), "empty"),
        (lambda: DeviceGroup(["mydev:0", "/device:MYDEV:0"]), "/device:MYDEV:0"),
        (lambda: distribute.broadcast(1, "/task:1/mydev:0"), "task:1"),
        (lambda: distribute.broadcast(1, "mydev:12"), "MYDEV:12"),
        (lambda: distribute.reduce("max", 1, "cpu"), "max"),
        (lambda: distribute.reduce("sum", PerReplica([torch.ones(1), torch.ones(2)]), "cpu"), "replica 1"),
        (lambda: DeviceGroup(ALL[:2]).run(print, PerReplica([1, 2, 3])), "3 replicas"),
        (lambda: aggregate([], 0), "no shards"),
        (lambda: aggregate([torch.ones(1)], 1), "'dim' is 1"),
        (lambda: aggregate([torch.ones(1), "text"], 0), "shard 1"),
        (lambda: aggregate([torch.ones(1), torch.ones(1).int()], 0), "shard 1 has dtype"),
        (lambda: aggregate([torch.ones(1, 2), torch.ones(1, 3)], 0), "shard 1 has shape"),
        (lambda: aggregate([torch.ones(1), torch.ones(1, device="mydev:0")], 0), "shard 1 is on mydev:0"),
        (lambda: aggregate([torch.ones(1, device="mydev:11")] * 2, 0), "shard 1 is on mydev:11"),
    ],
)
def test_bad_input_names_the_offender(call, offender):
    with pytest.raises(ValueError, match=offender):
        call()


def sparse(value, device):
    return torch.sparse_coo_tensor(
        [[0, 2, 0]], [value / 2, 2.0 * value, value / 2], (3,), device=device, check_invariants=True
    )


def dense(value, device):
    return torch.tensor([value, 0.0, 2.0 * value], device=device)


# Each with its sum and its mean, as multiples of dense(1).
VALUES = {
    "per replica": (lambda: PerReplica(dense(i, device) for i, device in enumerate(ALL)), 66, 5.5),
    "sparse": (lambda: PerReplica(sparse(i, device) for i, device in enumerate(ALL)), 66, 5.5),
    "mirrored": (lambda: distribute.broadcast(dense(2, "cpu"), ALL), 24, 2),
    "with the cpu": (lambda: PerReplica([dense(1, "cpu"), dense(2, "mydev:10")]), 3, 1.5),
    "tensor": (lambda: dense(4, "mydev:3"), 4, 4),
}
DESTINATIONS = {
    "name": (lambda: "/device:MYDEV:11", ["mydev:11"]),
    "cpu": (lambda: "cpu", ["cpu"]),
    "list": (lambda: ["mydev:10", "/cpu:0", torch.device("mydev:1")], ["mydev:10", "cpu", "mydev:1"]),
    "tensor": (lambda: torch.ones(1, device="mydev:7"), ["mydev:7"]),
    "value": (lambda: distribute.broadcast(0, ALL), ALL),
    "group": (lambda: DeviceGroup(ALL[9:]), ALL[9:]),
}


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("kind", VALUES)
def test_every_reduction_reaches_every_kind_of_destination(kind, destination):
    (make_value, total, mean), (make_destination, devices) = VALUES[kind], DESTINATIONS[destination]
    for op, multiple in (("sum", total), ("mean", mean)):
        value = make_value()
        batched = distribute.batch_reduce(op, [(value, make_destination())] * 2)
        for result in (distribute.reduce(op, value, make_destination()), *batched):
            assert isinstance(result, Mirrored) and places(result) == devices
            for part in result.values:
                assert part.is_sparse == (kind == "sparse")
                assert part.cpu().to_dense().tolist() == [multiple, 0, 2 * multiple]


def test_reductions_accumulate_widely_and_leave_their_inputs_alone():
    halves = PerReplica(torch.tensor([60000.0], dtype=torch.half, device=device) for device in ALL[:3])
    assert distribute.reduce("mean", halves, "mydev:0")[0].tolist() == halves[0].tolist() == [60000]
    integers = PerReplica(torch.tensor(2**55 + 1, device=device) for device in ALL[:2])
    assert distribute.reduce("sum", integers, "cpu")[0].item() == 2**56 + 2


def test_run_gives_each_replica_its_device_and_its_part():
    def work(inputs, offset):
        return {"sum": torch.ones((), device="mydev") * inputs["x"][0] + offset, "id": distribute.replica_id()}

    result = DeviceGroup(ALL[9:]).run(work, {"x": [PerReplica([1, 2, 3])]}, offset=10)
    assert [part.item() for part in result["sum"]] == [11, 12, 13] and places(result["sum"]) == ALL[9:]
    assert result["id"].values == (0, 1, 2)


def test_an_exception_in_one_replica_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        DeviceGroup(ALL[1:3]).run(lambda: 1 / (distribute.replica_id() - 1))
    assert torch.mydev.current_device() == 0


@pytest.mark.parametrize("examples", [11, 10])
def test_mirrored_training_matches_one_device_through_an_uneven_last_batch(examples):
    torch.manual_seed(0)
    template = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Tanh(), nn.Linear(4, 1))
    batches = list(zip((torch.arange(examples) % 7).split(4), noise(examples, 1).split(4), strict=True))

    def backward(model, batch):
        nn.functional.mse_loss(model(batch[0]), batch[1]).backward()

    alone = copy.deepcopy(template)
    optimizer = torch.optim.SGD(alone.parameters(), lr=0.3)
    for batch in batches:
        optimizer.zero_grad()
        backward(alone, batch)
        optimizer.step()

    group = DeviceGroup(ALL[9:])
    models = group.mirror(template)
    optimizers = group.run(lambda model: torch.optim.SGD(model.parameters(), lr=0.3), models)
    for batch in group.feed(batches):
        group.run(backward, models, batch.data)
        group.step(models, optimizers, batch.weights)
    assert places(models) == ALL[9:]
    for model in models:
        torch.testing.assert_close(model.state_dict(), alone.state_dict(), check_device=False)


def test_batches_can_stay_on_the_host():
    (batch,) = DeviceGroup(ALL[:2]).feed([{"x": torch.arange(3)}], on_host=True)
    assert places(batch.data["x"]) == ["cpu", "cpu"] and batch.weights == (2 / 3, 1 / 3)


@pytest.mark.parametrize("dim", [0, -1, None])
def test_shard_and_aggregate_are_inverses(dim):
    whole = noise(14, 5)
    parts = distribute.shard(whole, ALL, dim)
    again = aggregate(parts.shards, dim)
    assert places(again) == ALL and again.shape == whole.shape
    assert again.placement == ("replicated" if dim is None else "sharded")
    assert again.full("mydev:11").device == torch.device("mydev:11")
    assert torch.equal(again.full("cpu"), whole)


def test_borrowed_shards_become_owned():
    class OnlyDlpack:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    lenders = [np.array([3, 2], np.float32)[::-1], array.array("f", [4]), torch.tensor([5.0, 6.0])]
    joined = aggregate([torch.ones(1), *lenders[:2], OnlyDlpack(lenders[2])], 0)
    for lender in lenders:
        lender[0] = -1
    assert joined.full("mydev:1").tolist() == [1, 2, 3, 4, 5, 6]


def test_the_manuals_example_trains():
    page = (Path(__file__).parents[3] / "docs" / "many-devices.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert places(names["losses"]) == ALL[:2] and max(loss.item() for loss in names["losses"]) < 0.1
