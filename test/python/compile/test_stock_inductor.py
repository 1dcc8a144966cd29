"""Our patches against the installed PyTorch, and against what Inductor generates without them."""

import json

import pytest
import torch._inductor.compile_fx  # noqa: F401
from torch_mydev import patches

# Prints the code of some graphs on DEVICE. It compiles no C++.
GENERATE = """
import json, os, torch, torch._functorch.config, torch.nn.functional as F
from torch._inductor.graph import GraphLowering

device = os.environ["DEVICE"]
if os.environ["WITH_US"] == "1":
    import torch_mydev

def halves(x, y):
    hidden = (x + y).float()
    return torch.ones_like(x), (hidden * hidden.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype), (x / 3).softmax(1)

def heuristics(x, y):
    costly = x.exp()
    return x.var(1), costly + y, costly.T * 2, x.scatter_reduce(0, y.long(), x, "sum")

def branch(x, y):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

def image(x, y):
    return F.conv2d(x.view(1, 4, 24, 16), y.view(24, 4, 4, 4)).relu()

class Generated(BaseException):
    pass

def stop(graph):
    raise Generated(graph.codegen()[0].value)

def code(function, dtype):
    try:
        torch.compile(function, fullgraph=True)(*torch.ones(2, 24, 64, dtype=dtype, device=device))
    except Generated as generated:
        return generated.args[0]

GraphLowering.compile_to_module = stop
torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
graphs = (halves, torch.bfloat16), (heuristics, torch.float32), (branch, torch.float16), (image, torch.float32)
print(json.dumps({function.__name__: code(function, dtype) for function, dtype in graphs}))
"""


def test_every_patch_finds_its_target_in_this_pytorch():
    ours = [
        entry for entry in patches.REGISTRY if entry.target.startswith(("torch._inductor", "torch._prims", "torch._C"))
    ]
    assert ours and [entry.problem or entry.target for entry in ours if entry.state != "applied"] == []


@pytest.mark.host_engine
def test_cpu_graphs_get_stock_code_and_the_host_engine_gets_its_kernels(run_python):
    def generate(device, with_us):
        result = run_python(GENERATE, DEVICE=device, WITH_US=int(with_us), MYDEV_AUTOLOAD=None)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    stock = generate("cpu", with_us=False)
    assert generate("cpu", with_us=True) == stock
    host = generate("mydev", with_us=True)
    # Images have the layout that our convolutions prefer.
    for name in stock.keys() - {"image"}:
        kernels = stock[name].split("'''")[1::2]
        assert kernels and host[name].split("'''")[1::2] == kernels


@pytest.mark.host_engine
def test_an_inductor_that_our_backend_does_not_fit_still_compiles_for_the_cpu(run_python):
    # PyTorch's own users of the name have it by then.
    moved = "import torch._inductor.compile_fx, torch._dynamo.backends.cudagraphs\n"
    moved += "del torch._inductor.utils.get_first_incompatible_cudagraph_node\n"
    result = run_python(moved + GENERATE, DEVICE="cpu", WITH_US=1, MYDEV_AUTOLOAD=None)
    assert result.returncode == 0, result.stderr
    assert "cpp_fused" in json.loads(result.stdout)["halves"]
    assert "torch_mydev has turned off Inductor on mydev" in result.stderr


@pytest.mark.host_engine
@pytest.mark.parametrize(
    "start", ["import torch_mydev", "importlib.metadata.entry_points = no_entry_points; import torch_mydev"]
)
def test_the_backend_has_its_name_with_or_without_an_installation(run_python, start):
    result = run_python(f"""
        import importlib.metadata, torch
        no_entry_points = lambda **selection: importlib.metadata.EntryPoints()
        {start}
        assert torch._dynamo.lookup_backend("mydev") is torch_mydev.compile.backend
    """)
    assert result.returncode == 0, result.stderr
