"""The table of language models reports what it measured."""

import copy

import pytest
import torch
import transformers

from benchmarks.language_models import runner
from benchmarks.language_models.divergence import mean_divergence, write_reference
from benchmarks.language_models.llama_cpp import LlamaCpp, MissingProgram
from benchmarks.language_models.models import ROWS
from benchmarks.language_models.report import table
from benchmarks.language_models.runner import Comparison, Figures, take_turns
from benchmarks.language_models.worker import Generator
from benchmarks.runner import SideFailed

pytestmark = pytest.mark.host_engine


@pytest.fixture
def model():
    sizes = {"vocab_size": 51, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))


def test_the_table_has_median_speeds_and_ratios():
    ours = Figures([(0.25, 0.1), (9, 9), (0.2, 0.05)], 0.011)
    rows = {
        "both": Comparison("llama.cpp", ours, Figures([(0.5, 0.4)], 0.01), [12.34, 3], 110_000_000, 100_000_000),
        "alone": Comparison("llama.cpp", Figures([(1, 1)]), peak_bytes=2_000_000, needed_bytes=1_000_000),
    }
    assert table("A model", rows).splitlines()[2:] == [
        "| both | llama.cpp | 1,024 / 512 (**2.00x**) | 10 / 2.5 (**4.00x**) | 0.011 / 0.01 (**1.10x**) "
        "| 110 / 100 (**1.10x**) | 12.3 / 3.0 |",
        "| alone |  | 256 | 1 |  | 2 / 1 (**2.00x**) |  |",
    ]


def test_sides_take_turns_until_their_time_is_spent(monkeypatch):
    order = []
    clock = lambda: order.count("slow") * runner.SIDE_SECONDS / 2  # noqa: E731
    monkeypatch.setattr(runner.time, "perf_counter", clock)
    take_turns([(Figures(), lambda name=name: order.append(name)) for name in ("fast", "slow")], rounds=3)
    assert order == ["fast", "slow", "slow", "fast", "fast"]


@torch.no_grad()
def test_the_divergence_is_that_of_the_second_half_of_each_passage(model, tmp_path):
    passages = torch.randint(51, (3, 16))
    write_reference(tmp_path / "logits", model, passages)
    other = copy.deepcopy(model)
    other.lm_head.weight.mul_(9)
    exact, own = (each(passages).logits[:, 8:-1].log_softmax(2) for each in (model, other))
    expected = (exact.exp() * (exact - own)).sum(2).mean().item()
    assert mean_divergence(tmp_path / "logits", other) == pytest.approx(expected, rel=1e-3)


def test_a_model_is_timed_and_weighed(model, tmp_path):
    model.save_pretrained(tmp_path)
    generator = Generator(ROWS["eager"], "mydev", tmp_path, [3, 4, 5])
    assert all(0 < seconds < 60 for seconds in generator.seconds())
    assert generator.memory()[1] == 4 * (model.num_parameters() + 2 * 32 * (3 + 32))


def test_llama_cpp_is_looked_for_in_the_folders_given(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingProgram, match=r"convert_hf_to_gguf\.py .* --llama-cpp"):
        LlamaCpp([tmp_path]).gguf_file(tmp_path, "model", tmp_path, "Q4_0")
    (tmp_path / "convert_hf_to_gguf.py").write_text("import sys; open(sys.argv[-1], 'w'); sys.exit('it broke')")
    with pytest.raises(SideFailed, match="it broke"):
        LlamaCpp([tmp_path]).gguf_file(tmp_path, "model", tmp_path, "Q4_0")
    assert not list(tmp_path.glob("model-*"))
