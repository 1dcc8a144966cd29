import pytest
import torch
import torch_mydev
from small_models import build, loss_and_gradients


@torch.library.custom_op("compare_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2 if x.is_cpu else 3)


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_a_training_step_agrees_with_the_cpu_op_by_op(device, name):
    model, inputs = build(name)
    with torch_mydev.compare() as comparison:
        loss_and_gradients(model, inputs, device)
    assert comparison.checked > 50


def test_the_first_wrong_op_is_named_with_its_layout_and_line(device):
    x = torch.ones(3, 4, device=device).t()[1:]
    with pytest.raises(AssertionError) as error, torch_mydev.compare():
        double_(x + 0)
    message = str(error.value)
    assert "compare_test.double_.default disagrees with the CPU" in message
    assert "x: torch.float32 [3, 3] (strides (1, 3), offset 0) on mydev:0" in message
    assert f"{__file__}:" in message and "double_(x + 0)" in message


def test_random_ops_are_listed_not_checked(device):
    with torch_mydev.compare() as comparison:
        torch.rand(4, device=device)
    assert comparison.unchecked == {"aten.rand.default"}
