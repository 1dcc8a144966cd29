"""`python -m torch_mydev bench`: a minute's comparison with stock PyTorch on this machine's processor."""

import copy
import itertools
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_mydev.device import devices

_MIN_ROUNDS = 3
_TURN_SECONDS = 0.2
_TOLERANCE = 1e-3

Step = Callable[[], Tensor]


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU()]


def _image_model(widths: list[int], expansion: float, depthwise: bool) -> nn.Module:
    """Stages of bottlenecks: narrow and dense as in ResNet-50, or wide and depthwise as in MobileNet."""
    layers = _convolution(3, 32, 3, stride=2)
    for before, width in itertools.pairwise([32, *widths]):
        layers += _convolution(before, width, 1, stride=2)
        inner = int(width * expansion)
        for _ in range(2):
            middle = _convolution(inner, inner, 3, groups=inner if depthwise else 1)
            layers.append(_Residual(*_convolution(width, inner, 1), *middle, *_convolution(inner, width, 1)[:2]))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def _encoder(layers: int) -> nn.Module:
    blocks = (nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True) for _ in range(layers))
    return nn.Sequential(*blocks, nn.Flatten(0, 1), nn.Linear(768, 10))


def _mlp(*widths: int) -> nn.Module:
    pairs = ((nn.Linear(*sizes), nn.ReLU()) for sizes in itertools.pairwise(widths))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))[:-1]


def _inference(model: nn.Module, x: Tensor) -> Step:
    model.eval()
    return torch.no_grad()(lambda: model(x))


def _training(model: nn.Module, x: Tensor) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> Tensor:
        optimizer.zero_grad()
        scores = model(x)
        F.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.int64, device=x.device)).backward()
        optimizer.step()
        return scores.detach()

    return step


_WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], Callable[[nn.Module, Tensor], Step]]] = {
    "Transformer, 128 tokens": (lambda: _encoder(4), (1, 128, 768), _inference),
    "Transformer, training": (lambda: _encoder(2), (2, 128, 768), _training),
    "Decoding through 130 MB of weights": (lambda: _mlp(*[2048] * 9), (1, 2048), _inference),
    "Dense convolutions, 1 image": (lambda: _image_model([256, 512, 1024], 0.25, False), (1, 3, 224, 224), _inference),
    "Depthwise convolutions, 1 image": (lambda: _image_model([24, 32, 96], 6, True), (1, 3, 224, 224), _inference),
    "Dense convolutions, training": (lambda: _image_model([256, 512], 0.25, False), (4, 3, 112, 112), _training),
    "Small MLP, training": (lambda: _mlp(64, 128, 128, 10), (32, 64), _training),
}


def _seconds_per_call(step: Step) -> float:
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < _TURN_SECONDS:
        step()
        calls += 1
    devices.synchronize()
    return (time.perf_counter() - start) / calls


def _compare(name: str, seconds: float) -> tuple[float, float]:
    """The median seconds of a call on the CPU and on mydev, which take turns."""
    deadline = time.perf_counter() + seconds
    make_model, shape, make_step = _WORKLOADS[name]
    torch.manual_seed(0)
    model, x = make_model(), torch.randn(shape)
    steps = [make_step(copy.deepcopy(model).to(device), x.to(device)) for device in ("cpu", "mydev")]
    expected, actual = (step().cpu() for step in steps)
    torch.testing.assert_close(actual, expected, rtol=0, atol=_TOLERANCE * expected.abs().max().item())
    for step in steps:
        step()
    rounds: list[list[float]] = []
    while len(rounds) < _MIN_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_seconds_per_call(step) for step in steps])
    stock, ours = map(statistics.median, zip(*rounds, strict=True))
    return stock, ours


def run(seconds: float) -> None:
    if devices.engine() == "sim":
        raise SystemExit("bench: the simulator's times say nothing about a GPU. Set MYDEV_ENGINE to host or cuda.")
    print(f"mydev's {devices.engine()} engine on {devices.get_device_name()}, beside PyTorch {torch.__version__}")
    print(
        f"on the CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads); eager float32.\n"
    )
    print(f"{'':<36}{'stock, ms':>10}{'mydev, ms':>11}{'speed-up':>10}")
    ratios = []
    for name in _WORKLOADS:
        stock, ours = _compare(name, seconds / len(_WORKLOADS))
        ratios.append(stock / ours)
        print(f"{name:<36}{stock * 1e3:>10.2f}{ours * 1e3:>11.2f}{ratios[-1]:>9.2f}x", flush=True)
    print(f"{'Geometric mean':<57}{statistics.geometric_mean(ratios):>9.2f}x")
