"""Tests as a project with a GPU would write them. Nothing here imports torch_mydev."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

# Asked while pytest collects, as `skipif` does.
HAS_GPUS = torch.cuda.is_available() and torch.cuda.device_count() == 2


def test_there_are_gpus():
    assert HAS_GPUS and torch.backends.cuda.is_built() and torch.accelerator.current_accelerator().type == "cuda"
    assert int(torch.version.cuda.split(".")[0]) >= 12
    properties = torch.cuda.get_device_properties("cuda:1")
    assert (properties.major, properties.minor) == torch.get_device_module("cuda").get_device_capability() == (8, 0)
    assert torch.cuda.is_bf16_supported(including_emulation=False) and torch.cuda.get_arch_list() == ["sm_80"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, device="cuda:1"),
        lambda: torch.ones(2, device=torch.device("cuda", 1)),
        lambda: torch.ones(2).cuda(1),
        lambda: torch.ones(2).cuda("cuda:1", non_blocking=True),
        lambda: torch.ones(2).to(1),
        lambda: torch.nn.Linear(1, 2).cuda(1).bias,
        lambda: torch.cuda.FloatTensor([1, 1], device=1),
        lambda: copy.deepcopy(torch.ones(2).to("cuda:1")),
    ],
)
def test_a_tensor_says_that_it_is_on_cuda(make):
    x = make()
    assert x.is_cuda and x.untyped_storage().is_cuda and not x.cpu().is_cuda
    assert x.device == torch.device("cuda:1") and x.device.type == "cuda" and x.get_device() == 1
    assert (str(x.device), repr(x.device)) == ("cuda:1", "device(type='cuda', index=1)")
    assert "device='cuda:1'" in repr(x)


def test_a_subclass_and_a_packed_sequence_are_on_cuda():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2).as_subclass(Tagged).cuda()
    assert type(x) is Tagged and x.is_cuda and x.type() == "torch.cuda.FloatTensor"
    assert torch.nn.utils.rnn.pack_sequence([torch.ones(2)]).cuda().is_cuda


def test_the_current_device_is_the_default():
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device.index == torch.cuda.current_device() == 1
    with torch.device("cuda"):
        assert str(torch.ones(1).device) == "cuda:0"


def test_legacy_types():
    x = torch.arange(3).type(torch.cuda.FloatTensor)
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x, torch.cuda.HalfTensor | torch.FloatTensor)
    assert torch.ones(1).int().type(x.type()).type() == "torch.cuda.FloatTensor"
    assert x.type(torch.LongTensor).type() == "torch.LongTensor" and x.type(torch.int8).is_cuda
    assert torch.cuda.LongTensor(2, 3).shape == (2, 3) and torch.cuda.FloatTensor(x).tolist() == [0, 1, 2]
    on_second = torch.zeros(2).cuda(1)
    assert torch.cuda.FloatTensor(on_second).add_(1).device == on_second.device and on_second.tolist() == [1, 1]
    with pytest.raises(TypeError, match="expected"):
        torch.cuda.FloatTensor(torch.ones(2))
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    try:
        assert torch.ones(1).type() == "torch.cuda.DoubleTensor"
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


def test_a_default_type_for_the_cpu_keeps_the_default_device():
    torch.set_default_device("cuda")
    try:
        torch.set_default_tensor_type(torch.FloatTensor)
        assert torch.ones(1).is_cuda
    finally:
        torch.set_default_device(None)


def test_a_saved_sparse_tensor_and_scaler_name_only_cuda():
    x = torch.eye(2).cuda(1)
    torch.save([x.to_sparse(), torch.amp.GradScaler("cuda", init_scale=4)], file := io.BytesIO())
    sparse, scaler = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert b"mydev" not in file.getvalue() and torch.equal(scaler.scale(sparse.to_dense()), 4 * x)


def test_streams_events_and_graphs():
    x, stream, graph = torch.ones(4).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.cuda.nvtx.range("work"):
        assert torch.cuda.current_stream() == stream and stream.device.type == "cuda"
        start.record()
        x.mul_(2).record_stream(stream)
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0
    with torch.cuda.graph(graph):
        x.mul_(2)
    graph.replay()
    graph.replay()
    assert x.tolist() == [8] * 4


def test_random_states():
    torch.cuda.manual_seed(3)
    assert torch.cuda.default_generators[0].initial_seed() == 3
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(4, device="cuda")
    state = torch.cuda.get_rng_state("cuda")
    assert torch.equal(first, torch.rand(4, device="cuda"))
    torch.cuda.set_rng_state(state, "cuda")
    assert torch.equal(first, torch.rand(4, device="cuda"))
    assert torch.equal(first, torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(3)))


def test_memory_figures():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.empty(1 << 18, device="cuda")
    assert torch.cuda.memory.max_memory_allocated("cuda:0") >= torch.cuda.memory_allocated() == before + x.nbytes


def test_a_model_can_go_to_data_parallel_before_the_gpu():
    model = torch.nn.DataParallel(torch.nn.Linear(2, 1))
    assert model.device_ids == [0, 1] and model.cuda()(torch.ones(4, 2)).device == torch.device("cuda:0")


def test_a_data_loader_pins():
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 3), batch_size=2, pin_memory=True)
    assert batch.is_pinned() and batch.cuda(non_blocking=True).sum() == 6


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("autocast", [lambda: torch.autocast(device_type="cuda"), lambda: torch.cuda.amp.autocast()])
def test_autocast(autocast):
    class Exact(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, x):
            return x @ x

    x = torch.ones(2, 2).cuda()
    with autocast():
        assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
        assert (x @ x).dtype == torch.get_autocast_gpu_dtype() == torch.float16
        assert Exact.apply(x @ x).dtype == torch.float32
    assert not torch.is_autocast_enabled()
    with torch.autocast("cuda", dtype=torch.float32):
        assert (x.half() @ x).dtype == torch.float32


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("make_scaler", [torch.amp.GradScaler, lambda: torch.cuda.amp.GradScaler()])
def test_a_scaler_skips_a_fused_step_that_overflowed(make_scaler):
    weight = torch.ones(2, device="cuda", requires_grad=True)
    optimizer, scaler = torch.optim.AdamW([weight], lr=0.5, weight_decay=0, fused=True), make_scaler()
    for factor, expected in (torch.inf, 1), (1, 0.5):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == pytest.approx([expected] * 2)
    assert scaler.get_scale() == 2**15


@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("dropout", [0, 1e-9])
def test_every_choice_of_attention(backend, dropout):
    x = torch.randn(1, 2, 8, 16, dtype=torch.float16)
    on_gpu = x.cuda().requires_grad_()
    with sdpa_kernel(getattr(SDPBackend, backend)):
        actual = F.scaled_dot_product_attention(on_gpu, on_gpu, on_gpu, is_causal=True, dropout_p=dropout)
    actual.sum().backward()
    expected = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    torch.testing.assert_close(actual.cpu(), expected, rtol=4e-3, atol=4e-3)


def test_backend_switches():
    x = torch.ones(1, 1, 4, 4).cuda()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True, allow_tf32=True):
        assert F.conv2d(x, x).item() == 16
    assert torch.nn.LSTM(4, 2).cuda()(x[0])[0].is_cuda


def test_the_profiler_times_the_gpu():
    x, cuda = torch.ones(64, 64).cuda(), torch.profiler.ProfilerActivity.CUDA
    assert cuda in torch.profiler.supported_activities()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU, cuda]) as profile:
        (x @ x).cpu()
    assert "aten::mm" in profile.key_averages().table(sort_by="cuda_time_total")
    # The host engine's ops have only CPU times.
    assert any(event.device_time_total > 0 for event in profile.key_averages()) == (torch.mydev.engine() != "host")


def test_a_checkpoint_names_only_cuda():
    state = {"weight": torch.ones(2, device="cuda:1"), "device": torch.device("cuda")}
    torch.save(state, file := io.BytesIO())
    assert b"mydev" not in file.getvalue() and b"mydev" not in pickle.dumps(state)
    for location, expected in (None, "cuda:1"), ("cuda", "cuda:0"), ({"cuda:1": "cpu"}, "cpu"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert str(loaded["weight"].device) == expected and loaded["device"] == state["device"]


def test_python_kernels_for_cuda():
    @torch.library.custom_op("gpu_suite::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    with torch.library._scoped_library("gpu_suite", "FRAGMENT") as library:
        library.define("where(Tensor x) -> str")
        library.impl("where", lambda x: "the CPU's kernel", "CPU")
        library.impl("where", lambda x: f"the kernel for {x.device}", "CUDA")
        assert torch.ops.gpu_suite.where(torch.ones(1).cuda()) == "the kernel for cuda:0"
        library.define("negate(Tensor x) -> Tensor")
        library.impl("negate", torch.neg, "CUDA")
        assert torch.ops.gpu_suite.negate(torch.ones(1).cuda()).item() == -1
    assert twice(torch.ones(1).cuda()).item() == 2

    @torch.library.custom_op("gpu_suite::threes", mutates_args=(), device_types=["cuda"])
    def threes(count: int, device: torch.device) -> torch.Tensor:
        return torch.full((count,), 3, device=device)

    assert threes(2, torch.device("cuda")).tolist() == [3, 3]


@pytest.mark.parametrize("read", [lambda x: x[0].item(), torch.Tensor.cpu, torch.nonzero, torch.bincount, torch.unique])
def test_the_debug_mode_finds_a_synchronization(read):
    x = torch.arange(4).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        x = x[x] + 1
        with pytest.raises(RuntimeError, match="called a synchronizing CUDA operation"):
            read(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def read_while_capturing(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def wait_while_capturing(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.cuda.synchronize()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x + x.cpu(), RuntimeError, "Expected all tensors to be on the same device"),
        (lambda x: x + x.cuda(1), RuntimeError, "Expected all tensors to be on the same device"),
        (lambda x: x.numpy(), TypeError, r"Use Tensor.cpu\(\)"),
        (lambda x: x.normal_(generator=torch.Generator()), RuntimeError, "device type for generator"),
        (lambda x: x.cpu().normal_(generator=torch.Generator("cuda")), RuntimeError, "device type for generator"),
        (read_while_capturing, RuntimeError, "captur"),
        (wait_while_capturing, RuntimeError, "captur"),
        (lambda x: x.cuda(2), RuntimeError, "invalid device ordinal"),
        (lambda x: x.cuda("cpu"), RuntimeError, "must be cuda device"),
        (lambda x: x.pin_memory(), RuntimeError, "only dense CPU tensors can be pinned"),
        (lambda x: torch.cuda.cudart(), NotImplementedError, r"torch.cuda.cudart\(\) needs PyTorch's own CUDA"),
    ],
)
def test_what_fails_on_a_gpu_fails(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(torch.ones(4).cuda())


def test_what_needs_pytorchs_own_runtime_says_so():
    for call in (lambda: torch.cuda._sleep(1), torch.cuda.memory_snapshot, torch.cuda.memory._record_memory_history):
        with pytest.raises(NotImplementedError, match="lists what to use instead"):
            call()
