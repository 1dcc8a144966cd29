import itertools
import math
import random

import pytest
import torch
from cpu_reference import assert_matches_cpu, noise, to_device

EXACT = {"rtol": 0, "atol": 0}
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.half, torch.bfloat16, torch.double, torch.cfloat]


def random_view(rng, shape, dtype):
    """A permuted, stepped and offset view of this shape, and the tensor that holds it."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 2]) for _ in shape]
    starts = [rng.choice([0, 0, 1, 4]) for _ in shape]
    whole = noise(*(starts[d] + shape[d] * steps[d] for d in order), dtype=dtype, seed=rng.randrange(99))

    def view_of(tensor):
        unpermuted = tensor.permute([order.index(d) for d in range(len(shape))])
        return unpermuted[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]

    return whole, view_of


@pytest.mark.parametrize(
    ("to", "source"),
    [
        ("mydev:0", "cpu"),
        ("cpu", "mydev:0"),
        ("mydev:0", "mydev:0"),
        pytest.param("mydev:11", "mydev:1", marks=pytest.mark.devices(12)),
    ],
)
def test_copies_between_random_layouts_touch_only_their_elements(to, source):
    rng = random.Random(0)
    for _ in range(80):
        shape = [rng.choice([1, 2, 3, 8, 16]) for _ in range(rng.randrange(4))]
        target, target_view = random_view(rng, shape, torch.float32)
        broadcast = [rng.choice([size, size, 1]) for size in shape]
        values, values_view = random_view(rng, broadcast, rng.choice([torch.float32, torch.int16]))

        actual = target.to(to, copy=True)
        target_view(actual).copy_(values_view(values.to(source)))
        target_view(target).copy_(values_view(values))
        assert torch.equal(actual.cpu(), target)


def test_elementwise_ops_agree_on_random_layouts(device):
    rng = random.Random(1)
    for _ in range(150):
        shape = [rng.choice([1, 3, 4, 8, 40]) for _ in range(rng.randrange(4))]
        (a, a_view), (out, out_view) = (random_view(rng, shape, torch.float32) for _ in range(2))
        b, b_view = random_view(rng, [rng.choice([size, 1]) for size in shape], torch.float32)

        def multiply(a, b, out, views=(a_view, b_view, out_view)):
            torch.mul(views[0](a), views[1](b), out=views[2](out))
            return out

        assert_matches_cpu(multiply, a, b, out, **EXACT)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions_match_the_cpu(dtype):
    values = torch.tensor([0, 1, 2.5, 3.7, 100, 127.9, -0.0]).to(dtype)
    assert_matches_cpu(lambda x: [x.to(other) for other in (torch.bool, torch.int8, torch.float32)], values, **EXACT)
    assert_matches_cpu(lambda x: x.to(dtype), torch.tensor([0, 1, 2.5, 3.7, 100.3, 1e-5]), **EXACT)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_converts_every_code_and_rounds_to_even(dtype):
    codes = torch.arange(256, dtype=torch.uint8)
    assert_matches_cpu(lambda x: x.view(dtype).float(), codes, **EXACT)

    finite = codes.view(dtype).float().nan_to_num(0, 0, 0).sort().values
    ties = (finite[1:] + finite[:-1]) / 2
    values = torch.cat([finite, ties, ties * 1.001, ties * 0.999, torch.tensor([math.nan])])
    assert_matches_cpu(lambda x: x.to(dtype).float(), values, **EXACT)


def test_lazy_conjugation_and_negation_survive_every_direction(device):
    views = [lambda t: t, torch.conj, torch._neg_view, lambda t: t.conj()._neg_view().t()]
    values = noise(3, 3, dtype=torch.complex64)
    for (to, source), write, read in itertools.product(
        [(device, "cpu"), ("cpu", device), (device, device)], views, views
    ):
        target = write(torch.empty(3, 3, dtype=torch.complex64, device=to))
        target.copy_(read(values.to(source)))
        assert target.cpu().resolve_conj().resolve_neg().tolist() == read(values).resolve_conj().resolve_neg().tolist()


def test_overlapping_writes_are_refused_and_change_nothing(device):
    base = torch.arange(4.0).to(device)
    for write in (lambda: base.expand(2, 4).copy_(torch.ones(2, 4)), lambda: base[1:].copy_(base[:-1])):
        with pytest.raises(RuntimeError, match="memory location"):
            write()
    assert base.tolist() == [0, 1, 2, 3]


def test_a_fill_value_must_fit_the_dtype(device):
    assert torch.empty(3, dtype=torch.int64, device=device).fill_(2**62 + 1).tolist() == [2**62 + 1] * 3
    with pytest.raises(RuntimeError, match="overflow"):
        torch.empty(3, dtype=torch.int8, device=device).fill_(300)


def test_a_freed_storage_raises_instead_of_faulting(device):
    tensor = to_device(noise(64), device)
    tensor.untyped_storage().resize_(0)
    for use in (tensor.cpu, lambda: tensor + 1):
        with pytest.raises(RuntimeError, match="freed or shrunk"):
            use()


def test_narrow_copy_honours_the_strides_of_its_output(device):
    source, whole = torch.arange(12).view(3, 4).to(device), torch.zeros(3, 4, dtype=torch.int64, device=device)
    torch.narrow_copy(source, 1, 1, 2, out=whole[:, ::2])
    assert whole.tolist() == [[1, 0, 2, 0], [5, 0, 6, 0], [9, 0, 10, 0]]


def test_conjugating_in_place_changes_the_memory(device):
    tensor = torch.tensor([1 + 2j, 3 - 4j]).to(device)
    assert torch.view_as_real(tensor.conj_physical_()).tolist() == [[1, -2], [3, 4]]
