"""Small kernels that need nothing of each other share a launch, and so do linear layers of one input."""

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_compiled_matches_cpu, fresh_dynamo  # noqa: F401
from counting import count
from cpu_reference import noise

pytestmark = pytest.mark.cuda_engine


def unrelated(a, b, c, index):
    return a.sin(), b.softmax(1), c.sum(0), c[index] * 2


OPERANDS = noise(3000), noise(5, 70), noise(40, 9), torch.tensor([3, -1, 7])


@pytest.mark.parametrize("dynamic", [False, True])
def test_kernels_in_one_launch_each_get_their_own_blocks(dynamic):
    assert_compiled_matches_cpu(unrelated, *OPERANDS, dynamic=dynamic)


@pytest.mark.simulator
def test_independent_small_kernels_take_one_launch_and_each_dependent_step_another():
    def two_steps(a, b):
        return a.sum(1)[:, None] * a.sum(1), b.sum(1)[:, None] * b.sum(1)

    assert count(torch.compile(unrelated), *OPERANDS)["launches"] == 1
    assert count(torch.compile(two_steps), noise(6, 70), noise(9, 50))["launches"] == 2


def test_a_bad_index_in_a_shared_launch_is_reported(device):
    operands = [operand.to(device) for operand in (*OPERANDS[:3], torch.tensor([3, 40, 7]))]
    with pytest.raises(IndexError, match="40"):
        torch.compile(unrelated)(*operands)
        torch.mydev.synchronize()


def test_memory_is_overwritten_only_after_the_kernels_that_read_it():
    def function(a, b, state):
        product, before = a @ b, state.flip(0).repeat(3)
        state.add_(1)
        return product.flip(0)[::2] * 2, product.sum(0), product.cos() @ b, before, state * 1

    assert_compiled_matches_cpu(
        lambda a, b, state: function(a, b, state.clone()), noise(64, 48), noise(48, 48), noise(9)
    )
    state = torch.arange(2000.0).to("mydev")
    before = torch.compile(function)(torch.ones(4, 4).to("mydev"), torch.ones(4, 4).to("mydev"), state)[3]
    assert before.tolist() == list(range(1999, -1, -1)) * 3


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_memory_is_overwritten_only_after_the_kernels_that_read_a_view_of_it():
    def function(a, b):
        product = a @ b
        view = torch.view_as_real(torch.view_as_complex(product.view(-1, 2)))
        return view.flatten().flip(0)[::2] * 2, product.cos() @ b

    code = assert_compiled_matches_cpu(function, noise(64, 48), noise(48, 48))
    assert "part1" not in code  # Whether a race shows depends on the order of blocks.


def test_an_op_without_tensors_frees_nothing_that_a_kernel_has_yet_to_read():
    def function(a, b):
        sums = (a @ b).flip(0).sum(1)
        torch.ops.aten._print("between")
        return sums, a.sin()

    with torch._inductor.config.patch(reorder_for_peak_memory=False, reorder_for_locality=False):
        assert_compiled_matches_cpu(function, noise(64, 48), noise(48, 48))


@pytest.mark.simulator
def test_many_kernels_are_divided_among_launches():
    sums = torch.compile(lambda *tensors: [tensor + 1 for tensor in tensors])
    tensors = [torch.full((size,), float(size)) for size in range(2, 72)]
    assert count(sums, *tensors)["launches"] == 2
    results = sums(*(tensor.to("mydev") for tensor in tensors))
    torch.testing.assert_close(results, [tensor + 1 for tensor in tensors], check_device=False)


def projections(x, a, b, c, bias):
    return F.linear(x, a, bias), F.linear(x, b), F.linear(x, c).relu()


def projection_operands(rows, depth=72):
    return noise(rows, 1, depth), *(noise(size, depth, seed=size) for size in (21, 8, 3)), noise(21)


@pytest.mark.parametrize(("rows", "is_joint"), [(1, True), (3, True), (5, False)])
def test_linear_layers_of_a_few_rows_are_one_op(rows, is_joint):
    code = assert_compiled_matches_cpu(projections, *projection_operands(rows))
    assert ("_joint_linear" in code) == is_joint


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("rows", "depth"), [(0, 8), (1, 0), (1, 67), (4, 520), (20, 64), (1, 40_000)])
def test_the_joint_op_takes_any_rows_and_strides(device, dtype, rows, depth):
    x, *weights = (noise(size, depth, seed=size).to(dtype) for size in (rows, 21, 0, 9))
    moved = [weights[0].to(device), weights[1].to(device), weights[2].t().contiguous().to(device).t()]
    expected = (x.double() @ torch.cat(weights).double().t()).float()
    torch.testing.assert_close(torch.ops.mydev._joint_linear(x.to(device), moved).cpu(), expected, rtol=1e-4, atol=1e-3)


def test_the_joint_op_refuses_weights_of_another_depth(device):
    with pytest.raises(RuntimeError, match="each of 'weights' must be a matrix of Float with rows of 4"):
        torch.ops.mydev._joint_linear(torch.ones(1, 4, device=device), [torch.ones(2, 5, device=device)])


def plain_attention(queries, keys, values):
    keys, values = (each[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for each in (keys, values))
    return (queries @ keys.mT).tanh().softmax(-1) @ values


@pytest.mark.parametrize(("rows", "length", "dynamic"), [(1, 16, False), (2, 21, False), (1, 21, True)])
def test_attention_made_of_plain_ops_does_not_copy_the_heads_of_a_group(rows, length, dynamic):
    operands = noise(2, 6, rows, 16), noise(2, 2, length, 16, seed=1), noise(2, 2, length, 16, seed=2)
    code = assert_compiled_matches_cpu(plain_attention, *operands, dynamic=dynamic)
    assert "aten.clone" not in code
