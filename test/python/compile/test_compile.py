"""torch.compile on every engine."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_compiled_matches_cpu, fresh_dynamo  # noqa: F401
from cpu_reference import noise
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.utils.checkpoint import checkpoint


def generated_kernels(code):
    return code.count("__global__") + code.count("compile_host(")


@pytest.mark.parametrize("backend", ["inductor", "mydev"])
def test_both_backend_names_fuse(backend):
    code = assert_compiled_matches_cpu(lambda x: (x.sin() + x).softmax(-1), noise(8, 40), backend=backend)
    assert generated_kernels(code) == 1
    assert "load_vector" in code or "at::vec::" in code


def test_a_training_step_gives_the_cpus_gradients():
    def loss(x, weight, bias, labels):
        return F.cross_entropy(F.layer_norm(F.gelu(F.linear(x, weight, bias)), (12,)), labels)

    parameters = noise(12, 16).requires_grad_(), noise(12).requires_grad_()
    assert_compiled_matches_cpu(loss, noise(6, 16), *parameters, torch.arange(6))


def test_new_shapes_reuse_the_graph_and_its_kernels(device):
    def block(x):
        return F.layer_norm(x.sin() + x, x.shape[-1:]) * x.shape[0]

    compiled = torch.compile(block, dynamic=True, fullgraph=True)
    compiled(noise(3, 10).to(device))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (noise(6, 37), noise(2, 1100), noise(70, 16)):
            torch.testing.assert_close(compiled(x.to(device)).cpu(), block(x), rtol=1e-4, atol=1e-4)


def test_mutated_and_aliased_inputs_are_written_through():
    def update(left, right):
        left.mul_(2)
        right.add_(left)
        return right.view(-1)

    def run(function, device):
        base = noise(4, 9).to(device)
        function(base[:, :6], base[:, 3:].clone()).zero_()
        function(base[:2], base[2:])[0] = 7
        return base.cpu()

    torch.testing.assert_close(run(torch.compile(update), "mydev"), run(update, "cpu"))


def test_a_graph_break_and_a_cpu_scalar_keep_the_result_on_the_device(device):
    def branch(scale, x):
        y = scale * x
        return y + 1 if y.sum() > 0 else y - 1

    compiled, x = torch.compile(branch), noise(8).abs()
    for scale in (torch.tensor(2.0), torch.tensor(-3.0)):
        torch.testing.assert_close(compiled(scale, x.to(device)), branch(scale, x).to(device))


def test_autocast_applies_inside_and_around_a_compiled_function(device):
    x, compiled = noise(8, 8).to(device), torch.compile(lambda x: x @ x)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("mydev", dtype):
            torch.testing.assert_close(compiled(x), x @ x)
    torch.testing.assert_close(compiled(x), x @ x)
    inside = torch.compile(torch.autocast("mydev", torch.bfloat16)(lambda x: x @ x), fullgraph=True)
    assert inside(x).dtype == torch.bfloat16


def test_a_compiled_optimizer_step_follows_the_cpu(device):
    def train(model, wrap):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
        step = wrap(optimizer.step)
        for seed in range(3):
            optimizer.zero_grad()
            model(noise(5, 8, seed=seed).to(model.weight.device)).square().sum().backward()
            step()
        return [parameter.cpu() for parameter in model.parameters()]

    model = nn.Linear(8, 4)
    actual = train(copy.deepcopy(model).to(device), torch.compile)
    torch.testing.assert_close(actual, train(model, lambda step: step))


def test_a_custom_op_runs_between_generated_kernels():
    @torch.library.custom_op("mydev_test::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return (x * 2).t().contiguous().t()  # Not the strides that the fake version gives.

    doubled.register_fake(lambda x: x.new_empty(x.shape))
    assert_compiled_matches_cpu(lambda x: doubled(x) + x, noise(4, 6))


@pytest.mark.devices(3)
def test_one_graph_spans_two_devices_and_leaves_the_current_one_alone():
    x = noise(40)
    near, far = torch.compile(lambda x: (x + 1, x.to("mydev:2") + 1), fullgraph=True)(x.to("mydev:1"))
    assert (near.device.index, far.device.index, torch.mydev.current_device()) == (1, 2, 0)
    torch.testing.assert_close((near.cpu(), far.cpu()), (x + 1, x + 1))


def test_random_numbers_follow_the_seed_and_their_distributions(device):
    draw = torch.compile(lambda x: (F.dropout(x, 0.25), torch.randn_like(x), torch.randint_like(x, 3, 6)))
    ones = torch.ones(8000, device=device)
    torch.manual_seed(1)
    first, second = draw(ones), draw(ones)
    torch.manual_seed(1)
    assert all(map(torch.equal, draw(ones), first))
    assert not any(map(torch.equal, second, first))
    kept, normal, integers = (values.cpu() for values in first)
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert torch.std_mean(normal) == pytest.approx((1, 0), abs=0.05)
    assert integers.unique().tolist() == [3, 4, 5]


def test_checkpointing_recomputes_the_same_dropout(device):
    x = torch.ones(200, device=device, requires_grad=True)
    y = torch.compile(lambda x: checkpoint(lambda x: F.dropout(x, 0.5), x, use_reentrant=False), fullgraph=True)(x)
    y.backward(torch.ones_like(y))
    assert torch.equal(x.grad, y)
    assert y.unique().tolist() == [0, 2]


def test_layouts_and_recomputed_dropout_are_traced_before_inductor_is_imported(run_python):
    code = """
        import sys, torch, torch_mydev
        x, weight = torch.ones(2, 8, 6, 7).to("mydev", memory_format=torch.channels_last), torch.ones(8, 8, 3, 3)
        strides = lambda x, weight: torch.nn.functional.conv2d(x, weight).stride()
        print(torch.compile(strides, backend="eager")(x, weight.to("mydev")), strides(x, weight.to("mydev")))

        from torch.utils.checkpoint import checkpoint
        dropped = lambda x: checkpoint(lambda x: torch.dropout(x, 0.5, True) * x, x, use_reentrant=False)
        y = torch.compile(dropped, backend="aot_eager", fullgraph=True)(x.requires_grad_())
        y.sum().backward()
        print(y.unique().tolist(), torch.equal(x.grad, 2 * y), "torch._inductor.compile_fx" in sys.modules)
    """
    result = run_python(code)
    assert result.stdout.splitlines() == ["(160, 1, 40, 8) (160, 1, 40, 8)", "[0.0, 2.0] True False"], result.stderr


def test_channels_last_convolutions_keep_their_layout(device):
    x, weight = noise(2, 8, 6, 6).contiguous(memory_format=torch.channels_last), noise(8, 8, 3, 3)
    assert_compiled_matches_cpu(F.conv2d, x.requires_grad_(), weight.requires_grad_(), atol=1e-3)
    result = torch.compile(F.conv2d)(x.detach().to(device), weight.detach().to(device))
    assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.host_engine
def test_graphs_on_the_cpu_are_compiled_as_without_us():
    x = noise(9, 33)
    result, (code,) = run_and_get_code(torch.compile(lambda x: x.sin().var(1)), x)
    torch.testing.assert_close(result, x.sin().var(1))
    assert "cpp_fused" in code


def test_importing_the_package_does_not_import_the_compiler(run_python):
    result = run_python("import sys, torch_mydev; print({'torch._dynamo', 'torch._inductor'} & set(sys.modules))")
    assert result.stdout.strip() == "set()", result.stderr
