import pytest
import torch
from small_models import FAMILIES, OTHERS, build, loss_and_gradients


@pytest.mark.parametrize("name", [*FAMILIES, *OTHERS])
def test_a_small_model_has_the_cpus_loss_and_gradients(device, name):
    model, inputs = build(name)
    expected = loss_and_gradients(model, inputs, "cpu")
    assert expected[1]
    torch.testing.assert_close(loss_and_gradients(model, inputs, device), expected, rtol=1e-3, atol=1e-4)
