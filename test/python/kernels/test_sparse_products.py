"""Products of sparse and dense matrices. The reference is the dense product."""

import copy

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise
from torch import nn

pytestmark = [
    pytest.mark.cuda_engine,
    pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Sparse .S. tensor support"),
]

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc]
BLOCKS = {torch.sparse_bsr: (2, 3), torch.sparse_bsc: (2, 3)}


def holey(*shape, dtype=torch.float32):
    """Mostly zeros, with an empty row."""
    x = noise(*shape, dtype=dtype) * (noise(*shape, seed=7) > 0.4)
    x[..., 1, :] = 0
    return x


def stored(x, layout):
    return x.to_sparse(layout=layout, blocksize=BLOCKS.get(layout))


def assert_same_as_dense(function, matrix, layout, *others, **tolerance):
    actual = function(stored(matrix, layout).to("mydev"), *(other.to("mydev") for other in others))
    torch.testing.assert_close(actual, function(matrix, *others), check_device=False, **tolerance)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("features", [0, 1, 5, 40])
def test_each_layout_multiplies_from_either_side(layout, features):
    def multiply(matrix, right, left, bias):
        into = right.new_empty(0)
        torch.mm(matrix, right, out=into)
        vectors = matrix @ right.sum(1), torch.addmv(left.sum(0), matrix, right.sum(1), alpha=3)
        return [into, left @ matrix, torch.addmm(bias, matrix, right, beta=0.5, alpha=-2), vectors]

    others = noise(features, 90).t(), noise(features, 6), noise(features)
    assert_same_as_dense(multiply, holey(6, 90), layout, *others, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.complex64, torch.int64], ids=str)
def test_other_dtypes_multiply(dtype):
    assert_same_as_dense(torch.mm, holey(5, 9, dtype=dtype), torch.sparse_csr, noise(9, 3, dtype=dtype).conj())


@pytest.mark.parametrize("layout", LAYOUTS[:3], ids=str)
def test_a_matrix_with_no_entries_gives_zeros_and_a_beta_of_zero_ignores_nan(layout):
    others = noise(4, 2), torch.full((3, 2), torch.nan)
    assert_same_as_dense(lambda a, b, c: torch.addmm(c, a, b, beta=0), torch.zeros(3, 4), layout, *others)


def test_repeated_entries_add_up_and_int32_indices_serve():
    def multiply(indices, values, dense):
        coo = torch.sparse_coo_tensor(indices, values, (3, 4))
        csr = torch.sparse_csr_tensor(indices.new_tensor([0, 1, 1, 4]).int(), indices[0].int(), values, (3, 4))
        added = dense[:3].clone().addmm_(coo, dense), torch.addmv(values[:3], csr, values)
        return coo @ dense, csr @ dense, added, torch.sparse.mm(csr, dense, "amax")

    assert_matches_cpu(multiply, torch.tensor([[2, 0, 2, 0], [1, 3, 1, 0]]), noise(4), noise(4, 2))


@pytest.mark.parametrize("features", [1, 33])
@pytest.mark.parametrize("reduce", ["sum", "amax"])
def test_long_rows_count_each_entry_once_wherever_they_start_and_end(reduce, features):
    lengths = torch.tensor([1024, 3, 0, 4200, 917, 2048, 1500, 1])
    matrix = noise(8, 4200, dtype=torch.uint8).add(1.0) * (torch.arange(4200) < lengths[:, None])
    dense = torch.randperm(4200 * features).view(4200, -1).double()
    assert_matches_cpu(
        lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b, reduce), matrix.double(), dense, rtol=0, atol=0
    )


def test_a_hub_among_short_rows_keeps_its_precision(device):
    size = 50_000
    edges = torch.stack([torch.zeros(size, dtype=torch.int64), torch.arange(size)])
    hub = torch.sparse_coo_tensor(edges, torch.full((size,), 0.1), (size, size), is_coalesced=True)
    assert (hub.to(device) @ torch.ones(size, device=device))[0].item() == pytest.approx(size / 10, rel=1e-6)


def test_halves_are_scaled_before_they_can_overflow(device):
    ones, large = (torch.full((64, 64), value, dtype=torch.float16, device=device) for value in (1, 2048))
    matrix = ones.to_sparse_csr()
    assert torch.addmm(ones, matrix, large, beta=0, alpha=1 / 64).equal(large)
    assert torch.sparse.mm(matrix, large, "mean").equal(large)
    assert torch.sparse.sampled_addmm(matrix, ones, large, beta=0, alpha=1 / 64).to_dense().equal(large)


@pytest.mark.parametrize("reduce", ["sum", "amax"])
def test_aggregations_of_halves_give_halves(reduce):
    arguments = holey(6, 9).sign().bfloat16().requires_grad_(), noise(9, 4, dtype=torch.bfloat16).requires_grad_()
    assert_matches_cpu(lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b, reduce), *arguments, rtol=0.02, atol=0.02)


def test_columns_may_come_in_any_order_within_a_row(device):
    starts, columns = torch.tensor([0, 3, 4], device=device), torch.tensor([2, 0, 1, 1], device=device)
    weights = noise(4).to(device).requires_grad_()
    matrix = torch.sparse_csr_tensor(starts, columns, weights, (2, 3))
    torch.sparse.mm(matrix, torch.tensor([[10.0], [11.0], [12.0]], device=device)).sum().backward()
    assert weights.grad.tolist() == [12, 10, 11, 11]
    assert matrix.detach().sparse_mask(matrix.detach()).values().equal(weights)


def test_batches_of_coo_matrices_multiply():
    assert_same_as_dense(torch.bmm, holey(3, 4, 6), torch.sparse_coo, noise(3, 6, 5))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("depth", [0, 3, 150])
def test_a_sampled_product_has_the_patterns_elements(batch, depth):
    def sample(pattern, left, right):
        result = torch.sparse.sampled_addmm(pattern.to_sparse_csr(), left, right, beta=0.5, alpha=2)
        return result.crow_indices(), result.col_indices(), result.values().detach()

    assert_matches_cpu(sample, holey(5, 7), noise(*batch, 5, depth), noise(*batch, depth, 7), rtol=1e-5, atol=1e-4)


def test_a_sampled_product_has_gradients():
    def sample(pattern, left, right):
        return torch.sparse.sampled_addmm(pattern.to_sparse_csr(), left, right).to_dense()

    assert_matches_cpu(sample, *(x.requires_grad_() for x in (holey(5, 7), noise(5, 3), noise(3, 7))))


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_aggregations_match_with_their_gradients(reduce):
    arguments = holey(6, 9).requires_grad_(), noise(9, 4, seed=1).requires_grad_()
    assert_matches_cpu(lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b, reduce), *arguments)


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
def test_a_graph_convolution_trains_its_layers_and_its_edges(layout):
    template = nn.ModuleList([nn.Linear(4, 8), nn.Linear(8, 2)])

    def train(adjacency, features):
        layers = copy.deepcopy(template).to(features.device)
        edges = adjacency.to_sparse(layout=layout).requires_grad_()
        optimizer = torch.optim.SGD(layers.parameters(), 0.01)
        for _ in range(2):
            optimizer.zero_grad()
            hidden = torch.sparse.mm(edges, layers[0](features)).relu()
            torch.sparse.mm(edges, layers[1](hidden)).square().mean().backward()
            optimizer.step()
        return [edges.grad.to_dense(), *(parameter.detach() for parameter in layers.parameters())]

    assert_matches_cpu(train, holey(9, 9), noise(9, 4))


def test_edge_weights_get_their_gradients_through_the_constructors():
    def aggregate(edges, weights, features):
        coo = torch.sparse_coo_tensor(edges, weights, (3, 3))
        csr = torch.sparse_csr_tensor(edges.new_tensor([0, 2, 2, 4]), edges[1], weights, (3, 3))
        return torch.sparse.mm(coo, features), torch.sparse.mm(csr, features)

    edges = torch.tensor([[2, 0, 2, 1], [1, 2, 1, 2]])
    assert_matches_cpu(aggregate, edges, noise(4).requires_grad_(), noise(3, 2).requires_grad_())


def test_a_coo_tensor_is_masked_by_another():
    def mask(first, second):
        a, b = first.to_sparse(2), second.to_sparse(2)
        return [x.sparse_mask(b).to_dense() for x in (a, (first * 0).to_sparse(2))]

    assert_matches_cpu(mask, holey(5, 7, 2), noise(5, 7, 2, seed=3).relu())


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_product_never_waits_for_the_device_so_a_graph_can_hold_it(device, layout):
    matrix, dense = stored(holey(6, 9), layout).to(device), torch.zeros(9, 2, device=device)
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        product = matrix @ dense
    dense.copy_(noise(9, 2))
    graph.replay()
    torch.testing.assert_close(product.cpu(), holey(6, 9) @ noise(9, 2))


@pytest.mark.parametrize("layout", LAYOUTS[1:3], ids=str)
def test_compressed_tensors_add_and_mask(layout):
    def combine(first, second):
        a, b = first.to_sparse(layout=layout), second.relu().to_sparse(layout=layout)
        return [result.to_dense() for result in (second.add(a, alpha=2), a.add(b, alpha=2), second.sparse_mask(a))]

    dense = holey(5, 7), noise(5, 7, seed=3)
    expected = [dense[1] + 2 * dense[0], dense[0] + 2 * dense[1].relu(), dense[1] * (dense[0] != 0)]
    torch.testing.assert_close(combine(*(x.to("mydev") for x in dense)), expected, check_device=False)


@pytest.mark.parametrize("bad", [-1, 3, 2**32, -(2**63)])
def test_a_bad_index_is_an_error(device, bad):
    def tensor(*values):
        return torch.tensor(values, device=device)

    values, dense = tensor(1.0, 2.0), torch.ones(3, 3, device=device)
    parts = [
        (tensor(0, 1, 1, 2), tensor(0, bad)),
        (tensor(0, bad, 1, 2), tensor(0, 1)),
        (tensor(0, 1, 1, bad), tensor(0, 1)),
    ]
    rows = [torch.sparse_csr_tensor(*indices, values, (3, 3)) for indices in parts]
    blocks = [torch.sparse_bsr_tensor(*indices, values.view(2, 1, 1), (3, 3)) for indices in parts]
    entries = torch.sparse_coo_tensor(tensor([0, 1], [2, bad]), values, (3, 3))
    calls = [(torch.mm, *pair) for matrix in (*rows, *blocks, entries) for pair in [(matrix, dense), (dense, matrix)]]
    calls += [(torch.sparse.sampled_addmm, matrix, dense, dense) for matrix in rows]
    calls += [(torch.sparse.mm, matrix, dense, "amax") for matrix in rows]
    calls += [(torch.bmm, entries.unsqueeze(0), dense[None])]
    for function, *arguments in calls:
        with pytest.raises(IndexError, match=r"sparse index.* out of bounds"):
            function(*arguments)
            torch.mydev.synchronize()


def test_parts_that_do_not_fit_together_are_refused(device):
    starts, columns = torch.tensor([0, 1, 2], device=device), torch.tensor([0, 1], device=device)
    matrix = torch.sparse_csr_tensor(starts, columns, torch.ones(2, device=device), (2, 2))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        matrix @ torch.ones(3, 2, device=device)
    with pytest.raises(RuntimeError, match=r"do not fit together|crow_indices"):
        torch.sparse_csr_tensor(starts, columns, matrix.values(), (50, 2)) @ torch.ones(2, 2, device=device)
