"""multinomial, and transformers' temperature, top-k and top-p in one kernel."""

import random

import pytest
import torch
import transformers
from counting import count
from cpu_reference import noise
from torch.autograd import forward_ad
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

pytestmark = pytest.mark.cuda_engine


def warpers(temperature=None, top_k=None, top_p=None):
    kinds = [(TemperatureLogitsWarper, temperature), (TopKLogitsWarper, top_k), (TopPLogitsWarper, top_p)]
    return LogitsProcessorList(kind(value) for kind, value in kinds if value is not None)


def assert_same_scores(processors, logits, device):
    """The CPU's sort is not stable, so it says how many of equal scores stay, and our plain ops say which."""
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    actual, one_by_one = processors(None, logits.to(device)).cpu(), logits.to(device)
    for processor in processors:
        one_by_one = processor(None, one_by_one)
    torch.testing.assert_close(actual.sort().values, processors(None, logits).sort().values, **exact)
    torch.testing.assert_close(actual, one_by_one.cpu(), **exact)


def test_the_scores_are_those_of_transformers_ties_included(device):
    rng = random.Random(0)
    for seed in range(30):
        length = rng.choice([1, 2, 10, 1000, 1025, 6000])
        logits = noise(2, length, seed=seed) * 3
        logits = rng.choice([logits, logits.round(), logits.bfloat16().float(), logits.clamp(max=-1)])
        logits[0, 1::3] = -torch.inf
        settings = [None, 0.7, 2.0], [None, 1, 5, 50, 1023, 1500], [None, 0.0, 0.31, 0.93, 1.0]
        temperature, top_k, top_p = map(rng.choice, settings)
        assert_same_scores(warpers(temperature, top_k, top_p), logits, device)


@pytest.mark.parametrize("top_p", [0.25, 0.5, 0.9])
def test_a_sum_that_just_reaches_the_limit_is_dropped(device, top_p):
    assert_same_scores(warpers(top_p=top_p), torch.zeros(1, 20), device)


def test_rows_that_are_not_finite_come_out_as_from_transformers(device):
    logits = noise(4, 40)
    logits[0, 3], logits[1, :9], logits[2, 5], logits[3] = torch.nan, torch.nan, torch.inf, -torch.inf
    assert_same_scores(warpers(0.5, 5, 0.8), logits, device)


def test_other_processors_orders_and_settings_keep_their_meaning(device):
    class Mirrored(TopKLogitsWarper):
        def __call__(self, input_ids, scores):
            return super().__call__(input_ids, -scores)

    for processors in (
        [TopPLogitsWarper(0.9), TemperatureLogitsWarper(0.5), TopKLogitsWarper(9), TopKLogitsWarper(20)],
        [TemperatureLogitsWarper(0.5), Mirrored(30), TopPLogitsWarper(0.5)],
        [TopKLogitsWarper(9, filter_value=-20.0), TopPLogitsWarper(0.01, min_tokens_to_keep=3)],
        [lambda _, scores: scores.double(), TopKLogitsWarper(9)],
    ):
        assert_same_scores(LogitsProcessorList(processors), noise(50, 2).t(), device)


def test_a_top_p_of_one_drops_what_has_no_probability(device):
    assert_same_scores(warpers(top_p=1.0), torch.tensor([[0.0, -200.0, -30.0]]), device)


def test_tangents_pass_through(device):
    def truncate(logits):
        return warpers(0.5, 2)(None, logits)

    logits, ones = torch.tensor([[1.0, 3.0, 2.0]], device=device), torch.ones(1, 3, device=device)
    assert torch.func.jvp(truncate, (logits,), (ones,))[1].tolist() == [[0, 2, 2]]
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(truncate(forward_ad.make_dual(logits, ones))).tangent.tolist() == [[0, 2, 2]]


def test_generate_samples_from_the_scores_that_it_returns(device):
    config = transformers.GPT2Config(vocab_size=300, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval().to(device)
    settings = {"temperature": 0.05, "top_k": 20, "top_p": 0.8}
    wanted = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    prompt = torch.tensor([[1, 2]], device=device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        output = model.generate(prompt, do_sample=True, max_new_tokens=3, **settings, **wanted)
    assert sum(event.name == "mydev::_truncate_logits" for event in profile.events()) == 3
    for token, logits, scores in zip(output.sequences[0, 2:].tolist(), output.logits, output.scores, strict=True):
        assert torch.equal(scores.cpu(), warpers(**settings)(None, logits.cpu()))
        assert scores[0, token].isfinite()


@pytest.mark.simulator
@pytest.mark.parametrize("vocabulary", [32_000, 152_000])
def test_a_token_takes_at_most_six_launches(device, vocabulary):
    processors, logits = warpers(0.7, 50, 0.9), noise(1, vocabulary) * 3
    assert count(lambda x: processors(None, x).softmax(-1).multinomial(1), logits)["launches"] <= 6
    assert_same_scores(processors, logits, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_multinomial_is_the_race_of_the_generators_exponentials(device, dtype):
    for weights in (noise(70, 3), noise(9, 300).t(), noise(2, 9000), noise(700)):
        weights = weights.abs().to(device, dtype)
        for samples in (1, 3):
            torch.manual_seed(samples)
            actual = weights.multinomial(samples), torch.rand(1, device=device)
            torch.manual_seed(samples)
            quotients = weights / torch.empty_like(weights).exponential_()
            torch.testing.assert_close(actual, (quotients.topk(samples).indices, torch.rand(1, device=device)))


@pytest.mark.parametrize(("samples", "replacement"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("length", [3, 5000])
def test_bad_probabilities_are_reported(device, samples, replacement, length):
    for bad, message in [
        (-0.1, "element < 0"),
        (torch.nan, "`nan`"),
        (torch.inf, "`inf`"),
        (0, "sum of probabilities"),
    ]:
        weights = torch.ones(2, length)
        weights[1] = bad != 0
        weights[1, -1] = bad
        with pytest.raises(RuntimeError, match=message):
            weights.to(device).multinomial(samples, replacement).cpu()
