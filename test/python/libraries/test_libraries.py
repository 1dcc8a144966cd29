"""Libraries as their users call them. Many go back to the CPU silently, so tests assert the device inside the step."""

import re
from unittest import mock

import pytest
import torch
import transformers
from cpu_reference import noise
from small_models import VOCABULARY, tokens
from torch.utils.data import DataLoader, TensorDataset

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "device"]


@pytest.fixture(autouse=True, scope="module")
def in_use():
    torch.mydev.init()


def watch(module):
    """The device and dtype of each output of the module."""
    seen = set()
    module.register_forward_hook(lambda module, inputs, output: seen.add((str(output.device), output.dtype)))
    return seen


def gpt2():
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": VOCABULARY}
    special = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **special, initializer_range=0.3))


@pytest.fixture
def bert_folder(tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(WORDS), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}).save_pretrained(tmp_path)
    return str(tmp_path)


def test_patching_imports_no_library(run_python):
    done = run_python("""
        import sys, torch_mydev
        torch_mydev.patch_libraries()
        print({"accelerate", "lightning", "safetensors", "sentence_transformers", "transformers"} & set(sys.modules))
    """)
    assert done.stdout == "set()\n", done.stderr


@pytest.mark.host_engine
@pytest.mark.parametrize(
    "imports", ["torch_mydev, transformers.trainer, lightning", "transformers.trainer, lightning, torch_mydev"]
)
def test_what_was_made_before_the_first_use_follows_the_model_or_refuses(run_python, bert_folder, imports):
    done = run_python(f"""
        import {imports}, transformers
        from torch_mydev.patches import REGISTRY

        model = transformers.AutoModel.from_pretrained({bert_folder!r})
        arguments, others = (transformers.TrainingArguments({bert_folder!r}, report_to=[]) for _ in range(2))
        early = transformers.Trainer(model, others)
        trainer, fabric = lightning.Trainer(barebones=True), lightning.Fabric()
        module = lightning.LightningModule()
        module.model, module.predict_step = model.to("mydev").train(), print
        for move in (early.accelerator.prepare, fabric.setup, lambda module: trainer.predict(module, [0])):
            try:
                move(module)
            except RuntimeError as error:
                print("patch_libraries()" in str(error))
        late = transformers.Trainer(model, arguments)
        print(model.device, late.args.device, late.accelerator.device.type, [item for item in REGISTRY if item.problem])
    """)
    assert done.stdout.splitlines()[-4:] == ["True"] * 3 + ["mydev:0 mydev:0 mydev []"], done.stderr


@pytest.mark.host_engine
def test_asking_for_tf32_is_a_first_use(run_python, tmp_path):
    done = run_python(f"""
        import torch, torch_mydev, transformers
        arguments = transformers.TrainingArguments("{tmp_path}", tf32=True, report_to=[])
        ones = torch.ones(2, 2, device=arguments.device)
        print(arguments.device, arguments.tf32, torch.backends.cuda.matmul.fp32_precision, (ones @ ones).sum().item())
    """)
    assert done.stdout == "mydev:0 True tf32 8.0\n", done.stderr


@pytest.mark.parametrize(
    ("options", "where"),
    [({}, "mydev:0"), pytest.param({"device": 11}, "mydev:11", marks=pytest.mark.devices(12)), ({"device": -1}, "cpu")],
)
def test_a_pipeline_runs_where_it_would_on_cuda(bert_folder, options, where):
    classify = transformers.pipeline("text-classification", bert_folder, **options)
    seen = watch(classify.model.classifier)
    expected = transformers.pipeline("text-classification", bert_folder, device="cpu")("a good device")
    assert classify("a good device")[0]["score"] == pytest.approx(expected[0]["score"], abs=1e-5)
    assert seen == {(where, torch.float32)}


@pytest.mark.host_engine
def test_an_accelerate_that_would_stay_on_the_cpu_is_reported(monkeypatch):
    from accelerate import state

    monkeypatch.delattr(state, "get_torch_accelerator_backend")
    with pytest.warns(UserWarning, match="accelerate>=1.16"):
        state.PartialState._prepare_backend(object.__new__(state.PartialState))


def test_a_loaded_weight_does_not_stay_resident_in_its_file(tmp_path):
    from safetensors.torch import safe_open, save_file
    from transformers.core_model_loading import spawn_materialize

    weights = {"before": noise(3), "large": noise(1 << 22), "next": noise(5)}
    save_file(weights, path := tmp_path / "model.safetensors")
    with safe_open(path, "pt") as file:
        for name in ["large", *weights]:
            assert torch.equal(spawn_materialize(None, file.get_slice(name), "mydev")().cpu(), weights[name])
        with open("/proc/self/smaps") as smaps:
            kilobytes = re.findall(rf"{re.escape(str(path))}\n.*?Rss: *(\d+)", smaps.read(), re.DOTALL)
    assert kilobytes and 1024 * sum(map(int, kilobytes)) < weights["large"].nbytes / 2


def test_device_map_auto_places_the_model_on_mydev(tmp_path):
    reference = gpt2().eval()
    reference.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="auto")
    assert {weight.device.type for weight in model.parameters()} == {"mydev"}
    logits = model(tokens().to(model.device)).logits
    torch.testing.assert_close(logits.cpu(), reference(tokens()).logits, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"do_sample": True, "top_k": 1, "top_p": 0.9, "temperature": 0.7},
        {"cache_implementation": "static", "disable_compile": True},
    ],
    ids=["beams", "sampling", "static"],
)
def test_generate_gives_the_cpus_tokens(device, options):
    expected = gpt2().eval().generate(tokens(4), max_new_tokens=5, **options)
    model = gpt2().eval().to(device)
    actual = model.generate(tokens(4).to(device), max_new_tokens=5, **options)
    assert actual.device == torch.device(device) and actual.tolist() == expected.tolist()
    assert not hasattr(model, "_compiled_call")


@pytest.mark.parametrize("cache", ["offloaded", "offloaded_static"])
def test_an_offloaded_cache_rests_on_the_cpu_and_gives_the_same_tokens(device, cache):
    options = {"cache_implementation": cache, "disable_compile": True, "return_dict_in_generate": True}
    actual = gpt2().eval().to(device).generate(tokens(4).to(device), max_new_tokens=3, **options)
    assert actual.sequences.tolist() == gpt2().eval().generate(tokens(4), max_new_tokens=3).tolist()
    assert actual.past_key_values.layers[-1].keys.is_cpu


@pytest.mark.host_engine
@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_bitsandbytes_model_goes_to_mydev_unasked(tmp_path, bits):
    gpt2().save_pretrained(tmp_path)
    config = transformers.BitsAndBytesConfig(**{bits: True})
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    assert {str(weight.device) for weight in model.parameters()} == {"mydev:0"}


def train(model, folder, resume=None, devices=1, **options):
    rows = [{"input_ids": row, "labels": row} for seed in range(4) for row in tokens(8, seed)]
    options |= {"per_device_train_batch_size": 2 // devices, "learning_rate": 1e-2, "report_to": []}
    with mock.patch("torch.mydev.device_count", lambda: devices):
        arguments = transformers.TrainingArguments(folder, max_steps=4, save_steps=2, **options)
        transformers.Trainer(model, arguments, train_dataset=rows).train(resume)
    return {name: weight.cpu() for name, weight in model.state_dict().items()}


@pytest.mark.host_engine
def test_the_trainer_shares_a_batch_among_the_devices(tmp_path):
    alone, shared = (gpt2() for _ in range(2))
    for module in (*alone.modules(), *shared.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    seen = watch(shared.lm_head)
    actual = train(shared, tmp_path, devices=2, optim="sgd")
    torch.testing.assert_close(actual, train(alone, tmp_path, optim="sgd"))
    assert seen == {("mydev:0", torch.float32), ("mydev:1", torch.float32)}


def test_the_trainer_runs_in_bf16_and_resumes_exactly_under_dropout(tmp_path):
    model = gpt2()
    seen = watch(model.lm_head)
    straight = train(model, tmp_path / "first", bf16=True)
    resumed = train(gpt2(), tmp_path / "second", resume=str(tmp_path / "first" / "checkpoint-2"), bf16=True)
    assert seen == {("mydev:0", torch.bfloat16)}
    torch.testing.assert_close(resumed, straight, rtol=0, atol=0)


def test_a_lora_adapter_trains_and_loads_back(device, tmp_path):
    import peft

    model = peft.get_peft_model(gpt2(), peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True))
    seen = watch(model.base_model.model.lm_head)
    weights = train(model, tmp_path)
    assert seen == {("mydev:0", torch.float32)}
    assert all(weight.any() for name, weight in weights.items() if "lora_B" in name)

    loaded = peft.PeftModel.from_pretrained(gpt2().to(device), tmp_path / "checkpoint-4")
    torch.testing.assert_close(loaded.eval()(tokens().to(device)).logits, model.eval()(tokens().to(device)).logits)


@pytest.mark.devices(12)
def test_safetensors_loads_onto_a_named_device(tmp_path):
    from safetensors import safe_open
    from safetensors.torch import load_file, save_file

    save_file({"weight": torch.arange(4.0, device="mydev:3")}, tmp_path / "file")
    weight = load_file(tmp_path / "file", device="mydev:11")["weight"]
    assert weight.device == torch.device("mydev:11") and weight.tolist() == [0, 1, 2, 3]
    assert isinstance(safe_open(tmp_path / "file", "pt"), safe_open | None)


def test_sentence_transformers_encodes_on_mydev(bert_folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(bert_folder)
    seen = watch(model[0].auto_model.embeddings)
    sentences = ["a good device", "a device"]
    assert model.encode(sentences) == pytest.approx(
        SentenceTransformer(bert_folder, device="cpu").encode(sentences), abs=1e-4
    )
    assert seen == {("mydev:0", torch.float32)}


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)])
def test_a_lightning_trainer_uses_mydev_with_mixed_precision(precision, dtype):
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.losses = torch.nn.Linear(8, 1), []

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[0].sum(1, keepdim=True))
            self.losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.2)

    model = Regression()
    seen = watch(model.layer)
    trainer = lightning.Trainer(devices=1, precision=precision, max_epochs=12, barebones=True)
    trainer.fit(model, DataLoader(TensorDataset(noise(32, 8)), batch_size=32))
    assert seen == {("mydev:0", dtype)}
    assert model.losses[-1] < model.losses[0] / 4


def test_fabric_keeps_the_model_on_mydev_with_mixed_precision():
    import lightning

    fabric, model = lightning.Fabric(devices=1, precision="bf16-mixed"), torch.nn.Linear(8, 1).to("mydev")
    seen = watch(model)
    fabric.setup(model)(fabric.to_device(noise(2, 8)))
    assert seen == {("mydev:0", torch.bfloat16)}


def test_lightning_isolates_the_devices_random_state(device):
    from lightning.pytorch.utilities.seed import isolate_rng

    with isolate_rng():
        inside = torch.rand(4, device=device)
    assert torch.rand(4, device=device).tolist() == inside.tolist()


def test_a_data_loader_with_workers_hands_over_pinned_batches(device):
    rows, model = noise(12, 8), torch.nn.Linear(8, 2)
    expected = model(rows)
    seen, outputs = watch(model.to(device)), []
    for (batch,) in DataLoader(TensorDataset(rows), batch_size=5, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        outputs.append(model(batch.to(device, non_blocking=True)))
    assert seen == {("mydev:0", torch.float32)}
    torch.testing.assert_close(torch.cat(outputs).cpu(), expected)
