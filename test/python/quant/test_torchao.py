import copy

import pytest
import torch
from cpu_reference import noise
from torch import nn
from torchao import quantization


def quantized(config, device, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 40)).to(device, dtype)
    quantization.quantize_(model, config)
    return model


def ops_of(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        result = function()
    return result, {(event.name, *map(tuple, event.input_shapes[:1])) for event in profile.events()}


@pytest.mark.parametrize(
    ("config", "op"),
    [
        (quantization.Int8WeightOnlyConfig, "aten::_weight_int8pack_mm"),
        (quantization.Int8DynamicActivationInt8WeightConfig, "aten::_int_mm"),
    ],
)
def test_int8_weights_are_never_expanded(device, config, op):
    model, input = quantized(config(set_inductor_config=False), "cpu", torch.float32), noise(2, 3, 128)
    moved, moved_input = copy.deepcopy(model).to(device), input.to(device)
    actual, ops = ops_of(lambda: moved(moved_input))
    torch.testing.assert_close(actual.cpu(), model(input))
    assert (op, (6, 128)) in ops
    assert not ops & {("aten::_to_copy", (128, 40)), ("aten::_to_copy", (40, 128))}


def test_int8_weights_compile(device):
    model = quantized(quantization.Int8WeightOnlyConfig(set_inductor_config=False), device, torch.bfloat16)
    input = noise(2, 128, dtype=torch.bfloat16).to(device)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, fullgraph=True)(input), model(input))


def test_gradients_pass_through_int8_weights(device):
    model = quantized(quantization.Int8WeightOnlyConfig(set_inductor_config=False), device, torch.float32)
    input = noise(1, 128).to(device).requires_grad_()
    model(input).sum().backward()
    torch.testing.assert_close(input.grad[0], model[0].weight.dequantize().sum(0))


def test_int4_weights_stay_packed_through_a_checkpoint(device, tmp_path):
    config = quantization.Int4WeightOnlyConfig(
        group_size=32, int4_packing_format="tile_packed_to_4d", set_inductor_config=False
    )
    model, input = quantized(config, device, torch.bfloat16), torch.eye(128, dtype=torch.bfloat16)[::16].to(device)
    torch.manual_seed(0)
    plain = nn.Linear(128, 40).to(device, torch.bfloat16)
    # Weights lie within 128 ** -0.5 of zero. Half of one of 15 steps is 0.006, and the rest is bfloat16's rounding.
    torch.testing.assert_close(model(input), plain(input), rtol=0, atol=0.008)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    loaded = nn.Sequential(plain)
    loaded.load_state_dict(torch.load(tmp_path / "weights.pt"), assign=True)
    assert loaded[0].weight.qdata.dtype == torch.int32 and torch.equal(loaded(input), model(input))
