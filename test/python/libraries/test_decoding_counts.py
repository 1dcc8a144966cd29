"""What a token costs when `generate` has a static cache, as the simulator counts it. `-s` prints the figures."""

from unittest import mock

import gguf_files
import pytest
import torch
import torch_mydev
import transformers
from compiled import fresh_dynamo  # noqa: F401
from torch_mydev.compile.replay import Replayed

pytestmark = pytest.mark.simulator

SIZES = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 64, "head_dim": 64, "pad_token_id": 0}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
CACHE_LENGTH = 1024  # Long enough for attention to split its keys.
CACHE_BYTES = 2 * CACHE_LENGTH * SIZES["num_key_value_heads"] * SIZES["head_dim"] * 2
OPTIONS = {"max_new_tokens": 5, "eos_token_id": None, "return_dict_in_generate": True, "output_logits": True}


def decoder(family="Llama", layers=1):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES, num_hidden_layers=layers)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def counts_of_a_step(model, **options):
    """Of the last. The logits must be those of the uncompiled model."""
    totals = []

    def note(tokens, scores, **_):
        torch.mydev.synchronize()
        totals.append(torch_mydev.sim.counters())
        return tokens.new_zeros(1, dtype=torch.bool)

    prompt = torch.arange(3, 7, device="mydev")[None]
    output = model.generate(prompt, cache_implementation="static", stopping_criteria=[note], **OPTIONS, **options)
    with torch.no_grad():
        expected = model(output.sequences[:, :-1]).logits[0, 3:].float()
    torch.testing.assert_close(torch.cat(output.logits), expected, rtol=0, atol=0.03 * expected.abs().max().item())
    return {name: total - totals[-2][name] for name, total in totals[-1].items()}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.mark.parametrize("family", ["Llama", *slow("Qwen2", "Qwen3", "Gemma", "Mistral", "Gemma3Text")])
def test_a_layer_takes_at_most_ten_launches_and_reads_its_weights_once(family):
    def measure(layers):
        torch.compiler.reset()
        model = decoder(family, layers).to("mydev")
        replayed = counts_of_a_step(model, max_cache_len=CACHE_LENGTH)
        # The simulator does not count the launches inside a graph.
        with mock.patch.object(Replayed, "_find_recording", return_value=None):
            launches = counts_of_a_step(model, max_cache_len=CACHE_LENGTH)["launches"]
        assert replayed["graph_launches"] == 1
        size = sum(weight.nbytes for weight in model.parameters()) + layers * CACHE_BYTES
        return launches, replayed["launches"], replayed["global_bytes_read"], size

    launches, outside, read, size = (more - fewer for more, fewer in zip(measure(2), measure(1), strict=True))
    print(f"\n{family}: {launches} launches, {read / size:.2f} times the bytes of the weights and the cache")
    assert launches <= 10 and outside == 0
    # Each block of a GEMV also reads the input, which is an eighth as long as its weights.
    assert 1 <= read / size <= 1.2


def load_gguf(folder):
    gguf_files.write(folder, formats=("Q4_K", "Q8_0", "Q6_K"))
    options = {"gguf_file": gguf_files.NAME, "dtype": torch.bfloat16, "device_map": "mydev"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def load_int8(folder):
    from torchao import quantization

    model = decoder().to("mydev")
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
    return model


def load_nf4(folder):
    decoder().save_pretrained(folder)
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    return transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, device_map="mydev")


def stored_bytes(tensor):
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(stored_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    return tensor.nbytes


@pytest.mark.parametrize("load", slow(load_gguf, load_int8, load_nf4))
def test_quantised_weights_are_read_once_by_one_graph(load, tmp_path):
    model = load(tmp_path)
    last = counts_of_a_step(model)
    layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    weights = sum(stored_bytes(layer.weight) for layer in layers)
    # A block reads 8 rows of weights, and the bfloat16 input.
    inputs = sum(layer.in_features * 2 * layer.out_features // 8 for layer in layers)
    # For a byte of NF4, threads also look up two floats in a table of 16, and ask for a quarter of a scale.
    lookups = 9 * sum(layer.weight.nbytes for layer in layers if hasattr(layer.weight, "quant_state"))
    reads = (last["global_bytes_read"] - inputs - lookups) / weights
    print(f"\n{load.__name__}: {reads:.2f} times the weights' bytes")
    assert last["graph_launches"] == 1 and last["launches"] <= 25
    assert 1 <= reads <= 1.2
