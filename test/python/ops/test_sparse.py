"""Sparse tensors. The suite forbids fallbacks, so all but the last test show what runs on the device."""

import copy

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Sparse CS. tensor support")

INDICES = torch.tensor([[2, 0, 2, 1], [1, 3, 1, 0]])


def sparse(indices, values):
    return torch.sparse_coo_tensor(indices, values, (3, 4, *values.shape[1:]), check_invariants=True)


def parts(tensor):
    return tensor.indices(), tensor.values()


def test_coalescing_sorts_indices_and_sums_their_values():
    assert_matches_cpu(lambda i, v: parts(sparse(i, v).coalesce()), INDICES, noise(4, 2))


@pytest.mark.devices(10)
def test_results_are_made_on_the_operands_device_not_the_current_one():
    x = sparse(INDICES.to("mydev:9"), noise(4).to("mydev:9"))
    for result in (x, x.coalesce(), x * 2, x + x, x.clone(), torch.cat([x, x]), x.to_sparse_csr(), x.neg()):
        assert result.device == result.to_dense().device == torch.device("mydev:9")


def test_a_sparse_tensor_moves_to_the_device_and_back(device):
    original = sparse(INDICES, noise(4))
    moved = original.to(device)
    assert moved.is_sparse and moved._values().device == moved._indices().device == torch.device(device)
    torch.testing.assert_close(moved.cpu(), original)


def test_sums_and_scalings_match_the_cpu():
    def compute(indices, values, dense):
        a, b = sparse(indices, values), dense.relu().to_sparse()
        results = [a + b, b.sub(b, alpha=3), a * 2.5, a / 4, a * dense, -a, dense.sparse_mask(b), a.t()]
        return [dense.add(a, alpha=-2), *parts(b + b), *(result.to_dense() for result in results)]

    assert_matches_cpu(compute, INDICES, noise(4), noise(3, 4, seed=1))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_compressed_layouts_move_and_convert(device, layout):
    dense = noise(4, 5).relu()
    converted = dense.to(device).to_sparse(layout=layout)
    torch.testing.assert_close(converted.cpu(), dense.to_sparse(layout=layout))
    torch.testing.assert_close(converted.cpu().to(device).to_sparse_coo().to_dense().cpu(), dense)


@pytest.mark.parametrize(
    "make_optimizer",
    [lambda p: torch.optim.SGD(p, 0.1, momentum=0.9), torch.optim.SparseAdam, torch.optim.Adagrad],
    ids=["sgd", "sparse_adam", "adagrad"],
)
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_with_sparse_gradients_trains(kind, make_optimizer):
    template = kind(7, 4, padding_idx=0, sparse=True)

    def train(batches):
        model = copy.deepcopy(template).to(batches.device)
        optimizer = make_optimizer(model.parameters())
        for words in batches:
            optimizer.zero_grad()
            for half in words.chunk(2):
                model(half).square().sum().backward()
            assert model.weight.grad.is_sparse
            optimizer.step()
        return model.weight.detach()

    assert_matches_cpu(train, noise(3, 2, 5, dtype=torch.int64).abs() % 7)


def test_sparse_times_sparse_runs_on_the_cpu_and_counts_as_a_fallback_only_on_the_cuda_engine(run_python):
    done = run_python(
        """
        import torch, torch_mydev
        dense = torch.arange(6.0).view(2, 3)
        for layout in (torch.sparse_coo, torch.sparse_csr):
            product = dense.to_sparse(layout=layout).to("mydev") @ dense.t().to("mydev")
            assert product.device.type == "mydev" and product.tolist() == [[5, 14], [14, 50]]
        factor = dense.t().to("mydev").requires_grad_()
        torch.sparse.mm(dense.to_sparse_csr().to("mydev"), factor, "amax").sum().backward()
        assert factor.grad.tolist() == [[0, 0], [0, 0], [7, 7]]
        assert not torch.mydev.fallback_counts()
        square = dense.to_sparse().to("mydev") @ dense.t().to_sparse().to("mydev")
        assert square.to_dense().tolist() == [[5, 14], [14, 50]]
        assert bool(torch.mydev.fallback_counts()) == (torch.mydev.engine() != "host")
        """,
        MYDEV_FALLBACK="silent",
    )
    assert done.returncode == 0, done.stderr
