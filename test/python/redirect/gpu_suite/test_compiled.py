"""Compiled code must see what eager code sees."""

import io
import zipfile

import pytest
import torch

# Before, it breaks the graph on a GPU too.
TRACES_SYNCHRONIZE = torch.__version__ >= "2.13"


def describe(x):
    device = x.device
    facts = x.is_cuda, device.type, str(device), f"{device}", x.type(), device == torch.device("cuda:0")
    return x + 1, facts, getattr(device, "type"), torch.version.cuda is None  # noqa: B009


class Holder(torch.nn.Module):
    """Whatever Dynamo reaches through an attribute, it guards."""

    def __init__(self):
        super().__init__()
        self.device, self.scales = torch.device("cuda"), {"cuda": 2, "cpu": 3}
        self.weight = torch.nn.Parameter(torch.ones(1, device=self.device))

    def forward(self, x):
        facts = self.device.type, self.weight.is_cuda, isinstance(x.device.type, str), "cuda" in str(self.device)
        return x * self.scales[self.device.type] * self.scales[x.device.type], facts, x.device.type in {"cuda", "xpu"}


def ask_the_module(x):
    facts = torch.cuda.is_available(), torch.cuda.is_initialized()
    return x + 1, facts, torch.cuda.current_device(), torch.cuda.get_device_capability()


def move(x):
    return x.cpu().cuda() + torch.ones(1, device="cuda") + x.cpu().to(x.device.type).type(torch.float64)


def cast(x):
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        return x @ x, torch.is_autocast_enabled()


def cast_the_old_way(x):
    with torch.cuda.amp.autocast():
        return x @ x


def switch(x):
    with torch.cuda.stream(torch.cuda.current_stream()):
        x = x * 2
    if TRACES_SYNCHRONIZE:
        torch.cuda.synchronize()
    return x


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("function", [describe, Holder(), ask_the_module, move, cast, cast_the_old_way, switch])
def test_a_whole_graph_is_traced_once(function):
    x, compiled = torch.ones(2, 2).cuda(), torch.compile(function, backend="aot_eager", fullgraph=True)
    assert repr(compiled(x)) == repr(function(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(x)


def test_another_device_is_traced_again():
    holder, x = Holder(), torch.ones(1).cuda()
    compiled = torch.compile(holder, backend="eager", fullgraph=True)
    assert compiled(x)[0].item() == 4
    holder.device = torch.device("cpu")
    assert compiled(x)[0].item() == 6


def test_inductor_trains_as_the_cpu_does():
    def loss(weight, x):
        return (x.to(weight.device.type) @ weight).tanh().sum()

    weight, x = torch.randn(4, 4, requires_grad=True), torch.randn(2, 4)
    on_gpu = weight.detach().cuda().requires_grad_()
    torch.compile(loss, mode="reduce-overhead", fullgraph=True)(on_gpu, x.cuda()).backward()
    loss(weight, x).backward()
    torch.testing.assert_close(on_gpu.grad.cpu(), weight.grad)


def test_an_exported_program_names_only_cuda():
    class Shift(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.ones(1, device="cuda")

    model, x = Shift(2, 2).cuda(), torch.ones(2).cuda()
    torch.export.save(torch.export.export(model, (x,)), file := io.BytesIO())
    archive = zipfile.ZipFile(file)
    assert [name for name in archive.namelist() if b'"mydev"' in archive.read(name)] == []
    assert torch.equal(torch.export.load(io.BytesIO(file.getvalue())).module()(x), model(x))
