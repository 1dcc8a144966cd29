"""Counts in the SASS of the tensor-core kernels. These are not times."""

import pytest
import torch
from sass import Sass

pytestmark = pytest.mark.simulator

PRELUDE = "".join(f'#include "csrc/cuda/{name}.cuh"\n' for name in ("attention/packed_attention", "conv/convolution"))


@pytest.fixture(autouse=True)
def _nvrtc_is_open():
    torch.mydev.init()


@pytest.mark.parametrize(
    ("kernel", "products", "most"),
    [
        ("attention<BFloat16,128,128,64,true>", 256, 5),
        ("attention_backward<BFloat16,128,128,32,true,kRows>", 192, 5.5),
        ("attention_backward<BFloat16,128,64,64,true,kKeys>", 256, 5.5),
    ],
)
def test_attention_spends_few_instructions_on_each_product(kernel, products, most):
    code = Sass(PRELUDE, kernel, 90)
    turn = code.loop_turn
    print(kernel, turn.total(), turn)
    assert turn["HMMA"] == products and turn["LDGSTS"] >= 8
    assert turn.total() <= most * products
    assert "STL" not in code.opcodes
