"""Mixed precision: autocast and loss scaling."""

import pytest
import torch
import torch.nn.functional as F
from cpu_reference import noise

HALF, FLOAT = torch.float16, torch.float32


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        pytest.param(lambda half, single: F.linear(single, single, half[0]), HALF, id="lowered"),
        pytest.param(lambda half, single: torch.einsum("ij,jk", single, half), HALF, id="lowered_list"),
        pytest.param(lambda half, single: single.double() @ single.double(), torch.float64, id="double_stays"),
        pytest.param(lambda half, single: half.exp(), FLOAT, id="raised"),
        pytest.param(lambda half, single: half.softmax(0), FLOAT, id="default_dtype"),
        pytest.param(lambda half, single: half.sum(dtype=HALF), HALF, id="given_dtype"),
        pytest.param(lambda half, single: torch.ops.aten.norm.Scalar(half, 2), FLOAT, id="appended_dtype"),
        pytest.param(lambda half, single: half[0].dot(single[0]), FLOAT, id="widest"),
        pytest.param(lambda half, single: half.relu(), HALF, id="unlisted"),
    ],
)
def test_autocast_picks_the_dtype_that_cuda_does(device, op, expected):
    single = noise(4, 4).to(device)
    with torch.autocast("mydev"):
        result = op(single.half(), single)
    assert result.dtype == expected


def test_autocast_leaves_cpu_tensors_alone_and_gives_gradients_the_weights_dtype(device):
    weight = torch.ones(2, 2, device=device, requires_grad=True)
    with torch.autocast("mydev", dtype=torch.bfloat16):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == FLOAT
        product = weight @ weight
    product.sum().backward()
    assert (product.dtype, weight.grad.dtype, weight.grad.tolist()) == (torch.bfloat16, FLOAT, [[4, 4], [4, 4]])


def test_autocast_refuses_binary_cross_entropy_and_names_the_cure(device):
    x = torch.full((2,), 0.5, device=device)
    with torch.autocast("mydev"), pytest.raises(RuntimeError, match="BCEWithLogitsLoss"):
        F.binary_cross_entropy(x, x)


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_a_step_that_overflowed_and_adapts_its_scale(device, fused):
    weight = torch.zeros(2, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1, fused=fused)
    scaler = torch.amp.GradScaler("mydev", init_scale=8, growth_interval=2)
    history = []
    for slope in (1, float("inf"), 2, 4):
        optimizer.zero_grad()
        scaler.scale((weight * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((weight[0].item(), scaler.get_scale()))
    assert history == [(-1, 8), (-1, 4), (-3, 4), (-7, 8)]
