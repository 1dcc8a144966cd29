"""What the memory-bound kernels move, as the simulator counts it. These are not times. `-s` prints the figures."""

import pytest
import torch
import torch.nn.functional as F
from counting import MULTIPROCESSORS, count, sector_use
from cpu_reference import noise
from torch.utils._pytree import tree_leaves

pytestmark = [pytest.mark.simulator, pytest.mark.strict]

ROWS, COLUMNS = 1024, 768
X, ROW, COLUMN = noise(ROWS, COLUMNS), noise(COLUMNS, seed=1), noise(ROWS, 1, seed=2)
TURNED = noise(COLUMNS, ROWS, seed=3).t()
ODD = noise(1001, 767)
TALL, WIDE, TINY = X.view(-1, 8), X.view(8, -1), X.view(-1, 4, 4)
IMAGES, CHANNEL = X.view(8, 96, 32, 32), noise(96).abs()
ORDER = noise(ROWS).argsort()


def channels_last(images):
    return images.contiguous(memory_format=torch.channels_last)


def transposed_copy(x):
    return x.t().contiguous()


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight=None, bias=None):
    return torch.native_layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


def layer_norm_backward(wanted, x=X):
    def run(grad, x, mean, rstd, weight):
        return torch.ops.aten.native_layer_norm_backward(grad, x, [COLUMNS], mean, rstd, weight, weight, wanted)

    return run, x.flip(0), x, *layer_norm(x)[1:], ROW


def batch_norm(x, weight):
    return torch.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)


def batch_norm_backward(x):
    def run(grad, x, mean, rstd, weight):
        return torch.ops.aten.native_batch_norm_backward(
            grad, x, weight, None, None, mean, rstd, True, 1e-5, [True] * 3
        )

    return run, x.flip(0), x, *batch_norm(x, ROW)[1:], ROW


CASES = {
    "add": (torch.add, X, X),
    "where": (torch.where, X > 0, X, X),
    "cast": (torch.Tensor.half, X),
    "add a row": (torch.add, X, ROW),
    "add a row, half": (torch.add, X.half(), ROW.half()),
    "add a column": (torch.add, X, COLUMN),
    "add a transpose": (torch.add, X, TURNED),
    "add a transpose, half": (torch.add, X.half(), TURNED.half()),
    "transposed copy": (transposed_copy, X),
    "transposed copy, bool": (transposed_copy, X > 0),
    "transposed copy, half": (transposed_copy, X.half()),
    "transposed copy, complex128": (transposed_copy, X.cdouble()),
    "to channels-last": (channels_last, IMAGES),
    "split heads": (lambda x: x.view(8, 128, 12, 64).transpose(1, 2).contiguous(), X),
    "embedding": (F.embedding, ORDER, X),
    "embedding, half": (F.embedding, ORDER, X.half()),
    "gather": (lambda x, index: x.gather(0, index), X, ORDER[:, None].repeat(1, COLUMNS)),
    "cat rows": (lambda *parts: torch.cat(parts), X, X),
    "cat columns": (lambda *parts: torch.cat(parts, 1), X, X),
    "sum": (torch.sum, X),
    "sum of rows": (lambda x: x.sum(1), X),
    "sum of columns": (lambda x: x.sum(0), X),
    "sum of transposed rows": (lambda x: x.sum(1), TURNED),
    "sum of tall columns": (lambda x: x.sum(0), TALL),
    "sum of short rows": (lambda x: x.sum(1), TALL),
    "sum of wide rows": (lambda x: x.sum(1), WIDE),
    "sum of short columns": (lambda x: x.sum(0), WIDE),
    "sum of tiny matrices": (lambda x: x.sum((1, 2)), TINY),
    "max of rows": (lambda x: x.max(1), X),
    "cumsum": (lambda x: x.cumsum(1), X),
    "cumsum, tall": (lambda x: x.cumsum(1), TALL),
    "softmax": (softmax, X),
    "softmax, odd sizes": (softmax, ODD),
    "softmax, tall": (softmax, TALL),
    "softmax, tiny": (softmax, TINY),
    "softmax backward": (lambda grad, y: torch._softmax_backward_data(grad, y, 1, y.dtype), X, softmax(X)),
    "layer norm": (layer_norm, X, ROW, ROW),
    "layer norm, tall": (layer_norm, TALL),
    "layer norm backward, input": layer_norm_backward([True, False, False]),
    "layer norm backward, all, 4,096 rows": layer_norm_backward([True] * 3, X.repeat(4, 1)),
    "rms norm": (lambda x, weight: F.rms_norm(x, [COLUMNS], weight), X, ROW),
    "batch norm, evaluating": (lambda x, c: F.batch_norm(x, c, c, c, c), IMAGES, CHANNEL),
    "batch norm, training": (batch_norm, X.view(8, COLUMNS, 128), ROW),
    "batch norm backward": batch_norm_backward(X.view(8, COLUMNS, 128)),
    "group norm": (lambda x, c: F.group_norm(x, 32, c, c), IMAGES, CHANNEL),
    "add a row, odd sizes": (torch.add, ODD, ROW[:767]),
    "add a transpose, odd sizes": (torch.add, ODD, noise(767, 1001).t()),
    "transposed copy, odd sizes": (transposed_copy, ODD),
    "to channels-last, 3 channels": (channels_last, X.view(4, 3, 256, 256)),
    "softmax of pairs": (softmax, X.view(-1, 2)),
    "layer norm backward, all": layer_norm_backward([True] * 3),
    # The rest miss a target.
    "softmax of columns": (lambda x: x.softmax(0), X),
    "softmax, wide": (softmax, WIDE),
    "layer norm, wide": (layer_norm, WIDE),
    "batch norm, few channels": (batch_norm, IMAGES, CHANNEL),
    "group norm, channels-last": (lambda x, c: F.group_norm(x, 32, c, c), channels_last(IMAGES), CHANNEL),
}
TARGETS = {
    "bytes": lambda ratio: ratio <= 1.15,
    "sectors": lambda share: share >= 0.9,
    "conflicts": lambda conflicts: conflicts == 0,
    "blocks": lambda blocks: blocks >= MULTIPROCESSORS,
}
# docs/kernel-counts.md lists these. A figure that changes, for better or worse, fails its test.
MISSES = {
    "softmax of columns": {"blocks": 96},
    "softmax, wide": {"bytes": 1.56},
    "layer norm, wide": {"bytes": 1.56},
    "batch norm, few channels": {"blocks": 96},
    "group norm, channels-last": {"bytes": 2.02},
}


def figures(name):
    function, *tensors = CASES[name]
    counts = count(function, *tensors)
    least = sum(tensor.nbytes for tensor in tree_leaves((tensors, function(*tensors))) if tensor is not None)
    return {
        "bytes": (counts["global_bytes_read"] + counts["global_bytes_written"]) / least,
        "sectors": sector_use(counts, "read", "written"),
        "conflicts": counts["shared_bank_conflicts"],
        "blocks": counts["blocks"],
    }


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_meets_each_target_or_misses_it_by_the_documented_figure(name):
    found = figures(name)
    print(f"\n{name}: { ({key: round(value, 2) for key, value in found.items()}) }")
    assert found["bytes"] >= 1
    missed = {key: value for key, value in found.items() if not TARGETS[key](value)}
    assert missed == pytest.approx(MISSES.get(name, {}), abs=0.01)


def test_topk_of_a_vocabulary_takes_two_launches():
    assert count(lambda x: x.topk(50), noise(1, 50_257))["launches"] == 2
