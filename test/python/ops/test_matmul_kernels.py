"""Matrix products on the CUDA engine. Small whole numbers make every sum exact, so most results must be equal."""

import itertools
import os
import random

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise, to_device
from products import LAYOUTS, assert_product_is_exact, in_layout, matmul_precision, whole

pytestmark = pytest.mark.cuda_engine

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
OTHERS = [torch.float64, torch.complex64, torch.complex128, torch.int64, torch.int32, torch.int8, torch.uint8]


@pytest.mark.parametrize("dtype", FLOATS + OTHERS, ids=str)
def test_products_are_exact_in_random_shapes_and_layouts(device, dtype):
    chance = random.Random(str(dtype))
    for seed in range(60 if dtype in FLOATS else 15):
        m, n, k = (chance.choice([1, 2, 5, 8, 17, 32, 64, 71, 130]) for _ in range(3))
        a = in_layout(chance.choice(LAYOUTS), m, k, dtype, seed)
        assert_product_is_exact(a, in_layout(chance.choice(LAYOUTS), k, n, dtype, seed + 1), device)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.float32, "highest"), (torch.float32, "high"), (torch.float16, "highest")], ids=str
)
@pytest.mark.parametrize(("left", "right"), list(itertools.product(["padded", "padded columns"], repeat=2)))
def test_large_tiles_are_exact_up_to_their_ragged_edges(device, dtype, precision, left, right):
    with matmul_precision(precision):
        assert_product_is_exact(in_layout(left, 1530, 41, dtype, 0), in_layout(right, 41, 1533, dtype, 1), device)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(40, 24, 5000), (1, 40, 9000), (3, 1, 20001), (1, 1, 70000)])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_thin_products_split_their_depth_and_stay_exact(device, dtype, m, n, k, layout):
    a, b, bias = whole(m, k, dtype=dtype), in_layout(layout, k, n, dtype, 1), whole(n, dtype=dtype)
    actual = torch.addmm(bias.to(device), a.to(device), to_device(b, device), alpha=2, beta=3)
    assert torch.equal(actual.cpu(), (2 * a.double() @ b.double() + 3 * bias.double()).to(dtype))


def test_a_split_product_gives_the_same_bits_every_time(device):
    a, b = noise(40, 4000).to(device), noise(4000, 24, seed=1).to(device)
    first = (a @ b).cpu()
    assert all(torch.equal((a @ b).cpu(), first) for _ in range(3))


def test_float32_is_rounded_to_tf32_only_when_asked(device):
    a, identity = torch.full((32, 32), 1 + 3 * 2**-12), torch.eye(32).to(device)
    assert torch.equal((a.to(device) @ identity).cpu(), a)
    with matmul_precision("high"):
        rounded = (a.to(device) @ identity).cpu()
    has_tf32 = torch.mydev.get_device_capability() >= (8, 0)
    allowed = {1 + 2**-10} if has_tf32 else {1 + 3 * 2**-12}
    if has_tf32 and os.environ["MYDEV_BLAS"] != "own":
        allowed |= {1, 1 + 3 * 2**-12}  # cuBLASLt is only allowed to round, and may also truncate.
    assert set(rounded.unique().tolist()) <= allowed


def test_a_batch_may_be_larger_than_a_grid_dimension(device):
    assert_product_is_exact(whole(66000, 1, 2), whole(66000, 2, 1, seed=1), device)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_batches_may_be_broadcast_and_unaligned(device, dtype):
    assert_product_is_exact(whole(1, 33, 21, dtype=dtype).expand(3, 33, 21), whole(3, 21, 35, dtype=dtype), device)


@pytest.mark.parametrize("rows", [3, 70])
@pytest.mark.parametrize("columns", [36, 37])
@pytest.mark.parametrize("addend", ["row", "column", "number", "matrix", "transposed"])
def test_addmm_broadcasts_its_input_and_has_the_cpus_gradients(rows, columns, addend):
    shape = {"row": (columns,), "column": (rows, 1), "number": (), "matrix": (rows, columns)}.get(addend)
    self = noise(columns, rows).t() if shape is None else noise(*shape)
    operands = [tensor.requires_grad_() for tensor in (noise(rows, 9, seed=1), noise(9, columns, seed=2))]
    assert_matches_cpu(
        lambda *tensors: torch.addmm(*tensors, beta=0.5, alpha=-2), self, *operands, atol=1e-4, rtol=1e-5
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(("m", "n"), [(75, 72), (1500, 1496), (17000, 56), (57, 17000)])
def test_every_tile_adds_every_kind_of_addend_to_whole_vectors(device, dtype, m, n):
    a, b = whole(m, 8, dtype=dtype), whole(8, n, dtype=dtype, seed=1)
    product, moved = 2 * a.float() @ b.float(), (a.to(device), b.to(device))
    for shape in [(n,), (m, 1), (m, n)]:
        addend = whole(*shape, dtype=dtype, seed=2)
        assert torch.equal(torch.addmm(addend.to(device), *moved, alpha=2, beta=3).cpu().float(), product + 3 * addend)
    assert torch.equal(addend.to(device).addmm_(*moved, alpha=2).cpu().float(), product + addend)


@pytest.mark.parametrize("rows", [2, 40])
def test_a_zero_factor_ignores_nan(device, rows):
    nans, ones = torch.full((rows, rows), torch.nan).to(device), torch.ones(rows, rows).to(device)
    assert torch.equal(torch.addmm(nans, ones, ones, beta=0).cpu(), torch.full((rows, rows), rows * 1.0))
    assert torch.equal(torch.addmm(ones, nans, nans, alpha=0, beta=2).cpu(), torch.full((rows, rows), 2.0))


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 2), (3, 0, 2), (3, 4, 0), (40, 50, 0)])
def test_empty_products_match_the_cpu(m, n, k):
    assert_matches_cpu(lambda c, a, b: (a @ b, torch.addmm(c, a, b, beta=2)), noise(m, n), noise(m, k), noise(k, n))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", ["columns", "padded", "offset", "stepped"])
def test_out_may_have_any_strides_and_nothing_beside_it_changes(dtype, layout):
    def multiply(out, a, b):
        torch.mm(a, b, out=out)
        return out.as_strided((out.untyped_storage().nbytes() // out.element_size(),), (1,), 0)

    assert_matches_cpu(
        multiply, in_layout(layout, 20, 36, dtype, 2), whole(20, 8, dtype=dtype), whole(8, 36, dtype=dtype)
    )


def test_the_output_may_be_an_operand(device):
    a, b = whole(130, 130), whole(130, 130, seed=1)
    assert torch.equal(a.to(device).addmm_(b.to(device), b.to(device)).cpu(), a + b @ b)
    moved = a.to(device)
    assert torch.equal(torch.mm(moved, b.to(device), out=moved).cpu(), a @ b)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("use_gelu", [False, True])
def test_addmm_activation_matches_the_cpu(rows, use_gelu):
    operands = noise(20), noise(rows, 7, seed=1), noise(7, 20, seed=2)
    operands[1][1, 3] = torch.nan
    assert_matches_cpu(lambda *tensors: torch._addmm_activation(*tensors, use_gelu=use_gelu), *operands)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.dot, [(300,), (300,)]),
        (torch.vdot, [(300,), (300,)]),
        (torch.mv, [(50, 30), (30,)]),
        (lambda *tensors: torch.addmv(*tensors, beta=2, alpha=3), [(50,), (50, 30), (30,)]),
        (lambda *tensors: torch.baddbmm(*tensors, beta=2, alpha=3), [(1, 19), (3, 18, 5), (3, 5, 19)]),
        (lambda *tensors: torch.addbmm(*tensors, beta=2, alpha=3), [(1, 19), (3, 18, 5), (3, 5, 19)]),
        (torch.Tensor.addbmm_, [(18, 19), (3, 18, 5), (3, 5, 19)]),
        (lambda a, b: a.conj() @ b.mH, [(20, 5), (21, 5)]),
    ],
    ids=["dot", "vdot", "mv", "addmv", "baddbmm", "addbmm", "addbmm_", "conjugates"],
)
def test_the_other_products_match_the_cpu(dtype, function, shapes):
    assert_matches_cpu(function, *(whole(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("rows", [3, 40])
def test_int_mm_sums_in_32_bits(rows):
    assert_matches_cpu(torch._int_mm, whole(rows, 72, dtype=torch.int8) * 40, whole(72, 24, dtype=torch.int8) * 40)


@pytest.mark.parametrize("rows", [3, 40])
def test_out_dtype_keeps_the_float32_sums(device, rows):
    a, b, c = (whole(*shape, dtype=torch.bfloat16) * 37 for shape in [(rows, 64), (64, 24), (rows, 24)])
    expected = a.float() @ b.float()
    on_device = [tensor.to(device) for tensor in (c, a, b)]
    assert torch.equal(torch.mm(*on_device[1:], torch.float32).cpu(), expected)
    batched = torch.baddbmm(*(tensor[None] for tensor in on_device), torch.float32)
    assert torch.equal(batched[0].cpu(), expected + c)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x.double(), "same dtype"),
        (lambda x: x @ x[:2], "cannot be multiplied"),
        (lambda x: torch.dot(x[0], x[0, :2]), "inconsistent tensor size"),
        (lambda x: torch.addbmm(x[:2], x[None], x[None]), "cannot be expanded"),
        (lambda x: torch.mm(x, x, torch.float16), "out_dtype must be"),
        (lambda x: torch.mm(x, x, out=x[:1].expand(3, 3)), "single memory location"),
    ],
)
def test_bad_operands_are_refused(device, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(3, 3).to(device))


@pytest.mark.simulator
def test_sm_75_multiplies_without_the_newer_instructions(run_python):
    result = run_python(
        """
        import torch, torch_mydev
        a = torch.randint(-3, 4, (70, 100))
        for dtype in (torch.float16, torch.bfloat16):
            before = torch_mydev.sim.counters()["mma_instructions"]
            moved = a.to(dtype).to("mydev")
            assert torch.equal((moved @ moved.t()).cpu(), (a @ a.t()).to(dtype))
            assert torch.equal((moved.t() @ moved).cpu(), (a.t() @ a).to(dtype))
            assert (torch_mydev.sim.counters()["mma_instructions"] > before) == (dtype == torch.float16)
        """,
        MYDEV_SIM_ARCH=75,
    )
    assert result.returncode == 0, result.stderr
