"""Real checkpoints, unchanged, with the fallback forbidden."""

import time

import pytest
import torch
import torch_mydev
from cpu_reference import noise
from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer

pytestmark = pytest.mark.pretrained

GPT2 = "distilbert/distilgpt2"


@pytest.fixture
def prompt():
    return AutoTokenizer.from_pretrained(GPT2)("The best thing about a new device is", return_tensors="pt")


def greedy(model, prompt, count):
    return model.generate(**prompt, max_new_tokens=count, min_new_tokens=count, do_sample=False, pad_token_id=0)


def test_distilgpt2_generates_the_cpus_tokens(device, prompt, record_property):
    model = AutoModelForCausalLM.from_pretrained(GPT2)
    expected = greedy(model, prompt, 8)
    model.to(device)
    assert model.lm_head.weight is model.transformer.wte.weight

    start = time.perf_counter()
    tokens = greedy(model, prompt.to(device), 8)
    assert tokens.device == torch.device(device)
    assert tokens.tolist() == expected.tolist()
    record_property("seconds_per_token", (time.perf_counter() - start) / 8)


@pytest.mark.simulator
@torch.no_grad()
def test_distilgpt2_runs_in_bfloat16_on_tensor_cores(device, prompt):
    model = AutoModelForCausalLM.from_pretrained(GPT2)
    ids = prompt.input_ids.repeat(1, 3)
    exact = model(ids).logits.log_softmax(-1)
    cpus_error = (model.bfloat16()(ids).logits.float().log_softmax(-1) - exact).abs().mean()

    before = torch_mydev.sim.counters()["mma_instructions"]
    logits = model.to(device)(ids.to(device)).logits.cpu()
    assert torch_mydev.sim.counters()["mma_instructions"] > before
    assert logits.dtype == torch.bfloat16
    assert (logits.float().log_softmax(-1) - exact).abs().mean() < 1.5 * cpus_error


@torch.no_grad()
def test_resnet50_gives_the_cpus_logits(device):
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    image = noise(1, 3, 224, 224)
    expected = model(image).logits
    logits = model.to(device)(image.to(device)).logits
    assert logits.device == torch.device(device)
    torch.testing.assert_close(logits.cpu(), expected, rtol=0, atol=1e-3)
