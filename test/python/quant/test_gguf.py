"""GGUF files stay packed on mydev, and mean what they mean when transformers expands them on the CPU."""

import copy
import io
import re
import struct

import gguf
import gguf_files
import peft
import pytest
import torch
import transformers
from gguf_files import NAME
from torch_mydev.libraries.gguf.packed_weight import PackedWeight

TOKENS = torch.arange(3, 1000, 100).view(2, 5)
# The host engine rounds each product's input to 8 bits, which is wrong by about 0.6% of its size.
ROUNDING = 0.04
REORDERED = "model.layers.0.linear_attn.out_proj.weight"
SHARED_GATES = {f"model.layers.{layer}.mlp.shared_expert_gate.weight" for layer in range(2)}  # Stored as floats.


@pytest.fixture(autouse=True)
def no_kernels_from_the_hub(monkeypatch):
    monkeypatch.setattr("transformers.integrations.gguf.kernels._gguf_kernel", False)
    monkeypatch.setattr("transformers.integrations.gguf.kernels.kernelize_ggml_layers", lambda model: None)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return gguf_files.write(tmp_path_factory.mktemp("llama"), formats=("Q8_0", "Q4_0", "Q4_K"))


def load(folder, device_map="mydev", **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, gguf_file=NAME, device_map=device_map, **options)


def logits(model):
    with torch.no_grad():
        return model(TOKENS.to(model.device)).logits.cpu()


def error(actual, expected):
    return ((actual.cpu().float() - expected).norm() / expected.norm()).item()


def packed(model):
    return {name for name, weight in model.named_parameters() if isinstance(weight, PackedWeight)}


def matrices(model):
    kinds = (torch.nn.Linear, torch.nn.Embedding, transformers.Conv1D)
    names = {f"{name}.weight" for name, layer in model.named_modules() if isinstance(layer, kinds)}
    return {name for name, _ in model.named_parameters() if name in names or ".experts." in name}


def assert_same_model(model, expanded):
    assert error(logits(model), logits(expanded)) < ROUNDING
    weights = {name: (weight + 0).cpu() for name, weight in model.state_dict().items()}
    torch.testing.assert_close(weights, expanded.state_dict(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("architecture", "formats", "tied"),
    [
        ("llama", ["Q8_0"], True),
        ("llama", ["Q6_K", "Q4_0", "Q4_1"], False),
        ("llama", ["Q4_K", "Q6_K", "Q5_0", "Q5_K", "Q5_1"], False),
        ("qwen2", ["Q4_K", "Q6_K"], True),  # Biases.
        ("gemma2", ["Q5_K", "Q6_K"], True),  # Its own embedding layer.
        ("gpt2", ["Q4_0"], False),  # Transposed weights.
        ("bloom", ["Q8_0"], True),  # Interleaved heads.
        ("falcon", ["Q4_0"], True),  # Its own linear layer.
        ("mamba", ["Q8_0"], True),  # It reads its layers' weights itself.
        ("qwen3moe", ["Q4_0"], True),  # Stacked experts.
        ("lfm2", ["Q4_K", "Q8_0"], True),  # transformers' other loader.
    ],
)
def test_every_matrix_stays_packed_and_gives_the_expanded_models_logits(tmp_path, architecture, formats, tied):
    folder = gguf_files.write(tmp_path, architecture, formats, tied)
    model = load(folder)
    assert packed(model) == matrices(model)
    assert (model.get_input_embeddings().weight is model.get_output_embeddings().weight) == tied
    assert_same_model(model, load(folder, "cpu"))


@pytest.mark.parametrize(
    ("architecture", "formats", "expanded"),
    [
        ("llama", ["Q8_0", "Q3_K", *["Q8_0"] * 20], {"model.layers.0.self_attn.q_proj.weight"}),
        # Their attention solves triangular systems, which on the CUDA engine is the fallback.
        pytest.param("qwen35", ["Q8_0"], {REORDERED}, marks=pytest.mark.host_engine),
        pytest.param("qwen35moe", ["Q4_K"], {REORDERED, *SHARED_GATES}, marks=pytest.mark.host_engine),
    ],
)
def test_other_types_and_reordered_columns_are_expanded(tmp_path, architecture, formats, expanded):
    folder = gguf_files.write(tmp_path, architecture, formats)
    model = load(folder)
    assert packed(model) == matrices(model) - expanded
    assert_same_model(model, load(folder, "cpu"))


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm", "eager"])
def test_experts_multiply_without_being_expanded(tmp_path, implementation, monkeypatch):
    folder = gguf_files.write(tmp_path, "qwen3moe")
    model = load(folder, experts_implementation=implementation)
    monkeypatch.delattr("torch_mydev.libraries.gguf.packed_weight.expand")
    assert error(logits(model), logits(load(folder, "cpu"))) < ROUNDING


def test_loading_allocates_little_more_than_the_file(llama):
    torch.mydev.reset_peak_memory_stats()
    before = torch.mydev.memory_allocated()
    load(llama)
    assert torch.mydev.max_memory_allocated() - before < 1.15 * (llama / NAME).stat().st_size


def test_other_loads_are_transformers_own(llama):
    for model in (
        load(llama, "cpu"),
        load(llama, None),
        load(llama, quantization_config=transformers.GgufConfig(dequantize=True)),
    ):
        assert not packed(model) and not isinstance(
            getattr(model, "hf_quantizer", None), type(load(llama).hf_quantizer)
        )


def test_a_models_own_class_loads_it_too(llama):
    model = transformers.LlamaModel.from_pretrained(llama, gguf_file=NAME, device_map={"": "mydev:0"})
    assert packed(model) == matrices(model) and model.config.vocab_size == len(gguf_files.TOKENS)


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.devices(2))])
def test_an_automatic_device_map_keeps_the_weights_packed(llama, devices):
    memory = dict.fromkeys(range(devices), "1GB")
    model = load(llama, "auto", max_memory=memory)
    assert packed(model) == matrices(model) and len({weight.device for weight in model.parameters()}) == devices
    assert torch.equal(logits(model), logits(load(llama)))


def test_a_model_that_is_placed_on_the_cpu_after_all_is_expanded(llama):
    model = load(llama, "auto", max_memory={0: 0, "cpu": "1GB"})
    assert not packed(model) and torch.equal(logits(model), logits(load(llama, "cpu")))


def test_generate_follows_the_expanded_model_and_calls_hooks(llama):
    model, calls = load(llama), []
    model.lm_head.register_forward_hook(lambda *_: calls.append(1))
    options = {"max_new_tokens": 3, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(TOKENS[:1].to("mydev"), **options)
    expected = load(llama, "cpu")(result.sequences.cpu()).logits[0, 4:-1]
    assert error(torch.cat(result.logits), expected) < ROUNDING and len(calls) == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_activations_may_be_narrower(llama, dtype):
    expected = logits(load(llama, "cpu"))
    for model in (load(llama, dtype=dtype), load(llama).to(dtype)):
        assert packed(model) == matrices(model) and logits(model).dtype == dtype
        assert error(logits(model), expected) < ROUNDING
    with torch.autocast("mydev", dtype):
        assert logits(load(llama)).dtype == dtype


def test_it_moves_to_the_cpu_and_back(llama):
    model = load(llama)
    before = logits(model)
    torch.testing.assert_close(logits(model.to("cpu")), logits(load(llama, "cpu")))
    assert torch.equal(logits(model.to("mydev")), before)
    assert packed(model) == matrices(model) and model.lm_head.weight is model.model.embed_tokens.weight


def test_a_deep_copy_has_its_own_blocks_which_a_saved_state_restores(llama):
    model, file = load(llama), io.BytesIO()
    twin = copy.deepcopy(model)
    assert torch.equal(logits(twin), logits(model))
    twin.lm_head.weight.blocks.zero_()
    assert not logits(twin).any() and logits(model).any()
    torch.save(model.state_dict(), file)
    file.seek(0)
    twin.load_state_dict(torch.load(file))
    assert torch.equal(logits(twin), logits(model))


def test_saving_needs_the_model_expanded(llama, tmp_path):
    model = load(llama)
    with pytest.raises(ValueError, match="quantized with gguf and is not serializable"):
        model.save_pretrained(tmp_path)
    model.dequantize().save_pretrained(tmp_path)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(logits(saved), logits(load(llama, "cpu")))


@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.lm_head.weight.data.add_(1),
        lambda model: model.lm_head.weight.data[3].zero_(),
        lambda model: model.lm_head.weight.data.__setitem__((slice(None), 2), 0),
        lambda model: torch._foreach_mul_([model.lm_head.weight.data], 2),
        lambda model: torch.neg(model.lm_head.weight, out=model.lm_head.weight.data),
        lambda model: setattr(model.lm_head.weight, "data", model.lm_head.weight + 1),
        lambda model: model.load_state_dict({"lm_head.weight": model.lm_head.weight + 1}, strict=False),
        lambda model: model.resize_token_embeddings(2000, mean_resizing=False),
    ],
)
def test_a_write_to_a_packed_weight_is_refused(llama, write):
    with pytest.raises(RuntimeError, match=r"cannot change 'token_embd.weight'.*model.dequantize\(\)"):
        write(load(llama))


def test_a_tensor_that_takes_a_packed_weights_data_raises_when_used(llama):
    other = torch.nn.Parameter(torch.ones(1, device="mydev"))
    other.data = load(llama).lm_head.weight
    with pytest.raises(RuntimeError, match="a tensor has no memory"):
        other + 1


def test_views_of_a_packed_weight_read_as_the_expanded_one(llama):
    weights = load(llama).lm_head.weight, load(llama, "cpu").lm_head.weight
    for view in (lambda w: w[7], lambda w: w.T[3:9, ::2], lambda w: w.view(-1, 128), lambda w: w.chunk(3)[1].double()):
        actual, expected = map(view, weights)
        torch.testing.assert_close((actual + 0).cpu(), expected)


@pytest.mark.parametrize("loading", [torch.no_grad, torch.inference_mode])
def test_inference_mode_changes_no_result(tmp_path, loading):
    folder = gguf_files.write(tmp_path, "qwen3moe")
    with loading():
        model, expanded = load(folder), load(folder, "cpu")
    with torch.inference_mode():
        assert error(logits(model), logits(expanded)) < ROUNDING
        for copy_of in (lambda w: w.t().contiguous(), lambda w: w.t().reshape(-1), torch.Tensor.half, torch.Tensor.cpu):
            actual, expected = (copy_of(each.lm_head.weight) for each in (model, expanded))
            torch.testing.assert_close((actual + 0).cpu(), expected)


def test_packed_experts_refuse_offsets_that_fall(tmp_path):
    experts = load(gguf_files.write(tmp_path, "qwen3moe")).model.layers[0].mlp.experts.down_proj
    offsets = torch.tensor([4, 2, 4, 6], dtype=torch.int32, device="mydev")
    with pytest.raises(RuntimeError, match="'offs' must rise from 0 to at most 6, but holds 2"):
        torch._grouped_mm(torch.ones(6, experts.shape[2], device="mydev"), experts.mT, offsets)


def test_it_compiles_whole(llama):
    model = load(llama)
    expected = logits(load(llama, "cpu"))
    model.compile(fullgraph=True)
    assert error(logits(model), expected) < ROUNDING


def with_lora(model):
    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))


def test_lora_gets_the_expanded_models_gradients_and_merges_once_expanded(llama):
    model, expanded = with_lora(load(llama)), with_lora(load(llama, "cpu"))
    peft.set_peft_model_state_dict(model, peft.get_peft_model_state_dict(expanded))
    gradients = []
    for each in (model, expanded):
        each(TOKENS.to(each.device), labels=TOKENS.to(each.device)).loss.backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in each.parameters() if weight.requires_grad]))
    assert error(*gradients) < ROUNDING

    with pytest.raises(RuntimeError, match=r"model.dequantize\(\)"):
        model.merge_and_unload()
    model.dequantize()
    assert error(logits(model.merge_and_unload()), logits(expanded)) < 1e-4


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_of_the_head_is_saved_and_loaded(llama, tmp_path):
    model = peft.get_peft_model(load(llama), peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(peft.PeftModel.from_pretrained(load(llama), tmp_path)), logits(model))


def test_ddp_trains_lora_on_top(llama):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model, alone, tokens = with_lora(load(llama)), with_lora(load(llama)), TOKENS.to("mydev")
        for each in (torch.nn.parallel.DistributedDataParallel(model), alone):
            each(tokens, labels=tokens).loss.backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(*([w.grad for w in each.parameters() if w.requires_grad] for each in (model, alone)))


def test_the_trainer_trains_lora_on_top(llama, tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, max_steps=3, learning_rate=1e-3, logging_steps=1, report_to=[])
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}]
    arguments._n_gpu = 1  # Of the suite's twelve.
    trainer = transformers.Trainer(with_lora(load(llama)), arguments, train_dataset=data)
    trainer.train()
    assert trainer.state.log_history[2]["loss"] < trainer.state.log_history[0]["loss"] - 0.5


def test_the_ops_gradients_are_those_of_the_expanded_product_over_several_panels():
    blocks = torch.from_numpy(gguf.quantize(torch.randn(64, 1024).numpy(), gguf.GGMLQuantizationType.Q8_0)).repeat(
        70, 1
    )
    input, bias = (torch.randn(*shape, device="mydev", requires_grad=True) for shape in ((1, 2, 1024), (len(blocks),)))
    grad = torch.randn(1, 2, len(blocks))
    torch.ops.mydev.block_linear(input, blocks.to("mydev"), "Q8_0", bias).backward(grad.to("mydev"))
    weight = torch.from_numpy(gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType.Q8_0))
    assert error(input.grad, grad @ weight) < 1e-5 and error(bias.grad, grad.sum((0, 1))) < 1e-5


@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [
        ((4, 67), "Q8_0", "'blocks' has rows of 67 bytes, but a Q8_0 block has 34"),
        ((4, 34), "Q8_0", r"holds rows of 32 Q8_0 weights, but 'input' has shape \[2, 64\]"),
        ((68,), "Q8_0", "'blocks' must have a row for each output"),
        ((5, 68), "Q8_0", r"'bias' must have shape \[5\]"),
        ((4, 68), "Q8", "'format' is 'Q8'. Use one of Q8_0, "),
    ],
)
def test_blocks_of_the_wrong_size_are_refused(shape, format, message):
    input, bias = torch.ones(2, 64, device="mydev"), torch.ones(4, device="mydev")
    with pytest.raises((RuntimeError, ValueError), match=message):
        torch.ops.mydev.block_linear(input, torch.zeros(shape, dtype=torch.uint8, device="mydev"), format, bias)


def damage(llama, folder, change):
    (folder / NAME).write_bytes(change(bytearray((llama / NAME).read_bytes())))
    return folder


UP = "blk.1.ffn_up.weight"


def with_entry(**changes):
    """Changes the numbers that follow UP's name in the header."""

    def change(data):
        at = data.index(UP.encode()) + len(UP) + 4
        entry = dict(zip(("length", "rows", "type", "offset"), struct.unpack_from("<QQIQ", data, at), strict=True))
        struct.pack_into("<QQIQ", data, at, *(entry | changes).values())
        return data

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-100], r"'output_norm.weight' ends at byte \d+, but the file has only"),
        (
            lambda data: data[: data.index(UP.encode()) + 5],
            "cut off or damaged after the tensor 'blk.1.ffn_gate.weight'",
        ),
        (lambda data: data[:2000], "cut off or damaged before its first tensor"),
        (lambda data: b"", "not a GGUF file"),
        (lambda data: data.replace(b"blk.1.ffn_up.", b"blk.0.ffn_up."), "'blk.0.ffn_up.weight' is listed twice"),
        (lambda data: data.replace(b"blk.1.ffn_up.", b"blk.1.ffn_xy."), f"'{UP}' is missing"),
        (lambda data: data.replace(b"blk.1.ffn_norm.", b"blk.1.ffn_xxxx."), "'blk.1.ffn_norm.weight' is missing"),
        (lambda data: data.replace(b"output_norm.", b"output_xxxx."), "'output_norm.weight' is missing"),
        (lambda data: data.replace(b"token_embd.", b"token_xxxx."), "'token_embd.weight' is missing"),
        (with_entry(rows=2**60), f"'{UP}' ends at byte"),
        (with_entry(offset=2**63), f"'{UP}' ends at byte"),
        (with_entry(rows=513), f"'{UP}' runs into 'blk.1.ffn_down.weight'"),
        (with_entry(rows=511), rf"'{UP}' has shape \(511, 256\), but .*up_proj.weight has \(512, 256\)"),
        (with_entry(length=250), f"'{UP}' has rows of 250 values, which are not whole"),
        (with_entry(type=99), f"'{UP}' has type 99"),
        (with_entry(offset=3), f"'{UP}' has offset 3"),
    ],
)
def test_a_damaged_file_gets_an_error_that_names_the_tensor(llama, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        load(damage(llama, tmp_path, change))


@pytest.mark.parametrize(
    ("architecture", "name", "shape"),
    [
        ("llama", "blk.1.attn_k.weight", (127, 256)),
        ("llama", "blk.1.attn_q.weight", (256,)),
        ("llama", "blk.1.ffn_norm.weight", (255,)),
        ("lfm2", "blk.1.attn_k.weight", (127, 256)),
        ("qwen3moe", "blk.1.ffn_up_exps.weight", (4, 255, 256)),
    ],
)
def test_a_tensor_that_does_not_suit_the_metadata_is_named(tmp_path, architecture, name, shape):
    gguf_files.write(tmp_path, architecture, change=lambda shapes: shapes.update({name: shape}))
    with pytest.raises(ValueError, match=re.escape(f"'{name}' has shape {shape}")):
        load(tmp_path)
