"""Compiled inference on the host engine: convolutions and linear layers with their epilogues."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_compiled_matches_cpu, fresh_dynamo  # noqa: F401
from torch import nn
from torch._inductor.utils import run_and_get_code

pytestmark = [
    pytest.mark.host_engine,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no kernels of ours"),
]


def calls(code, op):
    return code.count(f"= torch.ops.mydev._fused_{op}")


def generated_kernels(code):
    return code.count("compile_host(")


def normalized(convolution, *activation):
    norm = nn.BatchNorm2d(convolution.out_channels)
    for vector in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        vector.data.uniform_(0.5, 2)
    return nn.Sequential(convolution, norm, *activation)


class Blocks(nn.Module):
    """A residual block with a projection, an inverted one, and ConvNeXt's without its layer norm."""

    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            normalized(nn.Conv2d(5, 16, 3, 2, 1, bias=False), nn.ReLU()),
            normalized(nn.Conv2d(16, 24, 3, padding=2, dilation=2, groups=2)),
        )
        self.shortcut = normalized(nn.Conv2d(5, 24, 1, 2))
        self.inverted = nn.Sequential(
            normalized(nn.Conv2d(24, 40, 1), nn.ReLU6()),
            nn.ZeroPad2d((1, 3, 2, 2)),
            normalized(nn.Conv2d(40, 40, 5, groups=40), nn.Hardswish()),
            normalized(nn.Conv2d(40, 24, 1), nn.SiLU()),
        )
        self.mlp = nn.Sequential(nn.Linear(24, 50), nn.GELU(), nn.Linear(50, 24))
        self.scale = nn.Parameter(torch.randn(24))

    def forward(self, x):
        x = self.inverted(F.relu(self.main(x) + self.shortcut(x)))
        return x + (self.mlp(x.permute(0, 2, 3, 1)) * self.scale).permute(0, 3, 1, 2)


@torch.no_grad()
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_network_is_one_kernel_for_each_layer_and_reads_its_weights_in_each_call(dynamic):
    model, x = Blocks().eval(), torch.randn(2, 5, 13, 18)
    ours = copy.deepcopy(model).to("mydev", memory_format=torch.channels_last)
    compiled = torch.compile(ours, dynamic=dynamic, fullgraph=True)
    image = x.to("mydev", memory_format=torch.channels_last)
    (code,) = run_and_get_code(compiled, image)[1]
    # Under dynamic=True, PyTorch 2.16 passes ReLU6's bounds as tensors, which no epilogue takes.
    clamps = int(dynamic and torch.__version__ >= "2.16")
    assert (calls(code, "convolution"), calls(code, "linear"), generated_kernels(code)) == (6, 2, clamps)
    for _ in range(3):
        for each in (model, ours):
            each.main[0][0].weight.data.neg_()
            each.shortcut[1].running_var.data.add_(1)
        torch.testing.assert_close(compiled(image).cpu(), model(x), rtol=1e-4, atol=1e-4)


def test_a_scale_by_rsqrt_is_part_of_the_layer():
    def layer(x, weight, variance):
        return F.conv2d(x, weight) * torch.rsqrt(variance + 0.25)[:, None, None]

    x = torch.randn(2, 8, 6, 7).contiguous(memory_format=torch.channels_last)
    code = assert_compiled_matches_cpu(layer, x, torch.randn(12, 8, 3, 3), torch.rand(12))
    assert (calls(code, "convolution"), generated_kernels(code)) == (1, 0)


def test_what_leaves_the_graph_or_reads_strides_has_eagers_layout():
    def layers(x, weight):
        y = F.conv2d(x, weight, padding=1)
        z = F.conv2d(y.relu(), weight).relu()
        return y, z, z.as_strided((4, 5), (7, 2)) + 1, z.view(2, -1)

    arguments = torch.randn(2, 8, 6, 7), torch.randn(8, 8, 3, 3)
    results, (code,) = run_and_get_code(torch.compile(layers), *(each.to("mydev") for each in arguments))
    assert calls(code, "convolution") == 2
    for ours, expected in zip(results, layers(*arguments), strict=True):
        assert ours.stride() == expected.stride()
        torch.testing.assert_close(ours.cpu(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_views_with_gaps_have_eagers_layout(dynamic):
    def layers(x, weight):
        y, z = F.conv2d(x, weight).relu(), F.conv2d(x + 1, weight).tanh()
        return y[:, 1:3], z.chunk(2, 1)[0].as_strided((4, 5), (70, 2)) + 1

    image, weight = torch.randn(2, 8, 6, 7), torch.randn(12, 8, 3, 3) / 8
    on_device = weight.to("mydev")
    torch._dynamo.mark_static(on_device)
    results, (code,) = run_and_get_code(torch.compile(layers, dynamic=dynamic), image.to("mydev"), on_device)
    assert calls(code, "convolution") == 2
    for ours, expected in zip(results, layers(image, weight), strict=True):
        assert ours.stride() == expected.stride()
        torch.testing.assert_close(ours.cpu(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("side", [2, 9])
def test_an_infinite_scale_gives_infinities(side):
    image, weight, residual = torch.randn(1, 8, side, side), torch.randn(300, 8, 1, 1), torch.randn(1, 300, side, side)
    bias, mean, gain, offset, variance = *torch.randn(4, 300, 1, 1), torch.rand(300, 1, 1) + 0.5
    gain[270], gain[271], variance[299] = torch.inf, -torch.inf, 0
    expected = ((F.conv2d(image, weight) + bias - mean) / variance.sqrt() * gain + offset + residual).relu()
    operands = {"bias": bias, "mean": mean, "variance": variance, "gain": gain, "offset": offset, "residual": residual}
    epilogue = {name: each.to("mydev") for name, each in operands.items()} | {"activation": "clamp", "high": torch.inf}
    window = [1, 1], [0] * 4, [1, 1]
    result = torch.ops.mydev._fused_convolution(image.to("mydev"), weight.to("mydev"), *window, 1, **epilogue)
    torch.testing.assert_close(result.cpu(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("stride", "padding", "dilation"), [(0, 0, 1), (1, -1, 1), (1, 2**63 - 1, 1), (1, 0, 2**63 - 1)]
)
def test_an_impossible_window_is_refused(stride, padding, dilation):
    image, weight = torch.ones(2, 8, 5, 16, device="mydev"), torch.ones(8, 8, 3, 3, device="mydev")
    with pytest.raises(RuntimeError, match="no window that fits"):
        torch.ops.mydev._fused_convolution(image, weight, [stride] * 2, [padding] * 4, [dilation] * 2, 1)


def test_linear_layers_take_in_activations_and_residuals():
    def layers(x, weight, bias):
        x = F.gelu(F.linear(x, weight, bias), approximate="tanh")
        y = F.linear(x, weight)
        y = 0.5 * y * (1.0 + torch.tanh((2 / torch.pi) ** 0.5 * (y + 0.044715 * torch.pow(y, 3.0))))
        rows = (x + y @ weight).flatten(0, 1)
        return F.hardtanh(rows + rows @ weight, -0.5, 2)

    code = assert_compiled_matches_cpu(layers, torch.randn(3, 11, 20), torch.randn(20, 20) / 4, torch.randn(20))
    assert (calls(code, "linear"), generated_kernels(code)) == (4, 0)


def test_what_only_resembles_an_epilogue_stays_outside():
    def layers(x, weight, vector):
        def convolve(image=x):
            return F.conv2d(image, weight, padding=1)

        gate = convolve(x + 1)
        sigmoid = gate.sigmoid()
        return (
            convolve() * vector,  # Along the width.
            vector.view(4, 1, 1) - convolve(x + 2),
            torch.add(convolve(x + 3), x, alpha=2),
            convolve(F.pad(x, (1, 1), value=1)),
            gate * sigmoid,
            sigmoid,
        )

    assert_compiled_matches_cpu(layers, torch.randn(1, 4, 4, 4), torch.randn(4, 4, 3, 3), torch.randn(4))


def test_a_pool_far_larger_than_its_image_is_not_looped_over():
    def pooled(x, weight):
        return F.avg_pool2d(F.conv2d(x, weight), 1280, ceil_mode=True)

    image = torch.randn(2, 8, 7, 7).to(memory_format=torch.channels_last)
    assert generated_kernels(assert_compiled_matches_cpu(pooled, image, torch.randn(8, 8, 1, 1))) == 0


@torch.no_grad()
def test_a_fused_layer_can_be_captured():
    x, weight = torch.randn(1, 8, 6, 7, device="mydev").to(memory_format=torch.channels_last), torch.randn(8, 8, 3, 3)
    on_device = weight.to("mydev")
    layer = torch.compile(lambda: F.conv2d(x, on_device).relu())
    layer()
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph):
        result = layer()
    x.neg_()
    graph.replay()
    torch.testing.assert_close(result.cpu(), F.conv2d(x.cpu(), weight).relu(), rtol=1e-4, atol=1e-4)
