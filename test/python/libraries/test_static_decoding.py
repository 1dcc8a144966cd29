"""`generate` with a static cache: the step is compiled, and Dynamo's guards are skipped where nothing can trip them."""

import copy
import functools
import time
from unittest import mock

import pytest
import torch
import transformers
from compiled import fresh_dynamo  # noqa: F401
from torch.utils.flop_counter import FlopCounterMode
from torch_mydev._C import Traces
from torch_mydev.compile import progress, steady

STEPS = 8
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 64, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3, "pad_token_id": 0}


def models(device, family="Llama", **sizes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | sizes)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    return reference, copy.deepcopy(reference).to(device)


def generate(model, length=4, **options):
    """Two prompts, of which the first is padded."""
    prompts = torch.arange(3, 3 + 2 * length).view(2, length).to(model.device)
    prompts[0, :2] = 0
    options = {"max_new_tokens": STEPS + 1, "eos_token_id": None, "max_cache_len": 24} | options
    if model.device.type == "mydev":
        options["cache_implementation"] = "static"
    else:
        del options["max_cache_len"]
    output = model.generate(
        prompts, attention_mask=(prompts != 0).long(), return_dict_in_generate=True, output_logits=True, **options
    )
    return output.sequences.cpu(), torch.stack(output.logits).cpu()


def assert_same(reference, model, **options):
    torch.testing.assert_close(generate(model, **options), generate(reference, **options), rtol=1e-3, atol=1e-3)


@pytest.fixture
def shortcuts():
    with mock.patch.object(steady._Shortcut, "take", autospec=True, side_effect=steady._Shortcut.take) as take:
        yield take


def test_later_steps_skip_the_guards_and_every_use_stays_right(device, shortcuts):
    reference, model = models(device)
    before = Traces.replays()
    assert_same(reference, model)
    assert Traces.replays() - before == (STEPS - 2 if torch.mydev.engine() == "host" else 0)
    # Dynamo's garbage holds the tensors of the step that compiled until the collector runs, and they look stored.
    assert shortcuts.call_count in (STEPS - 2, STEPS - 3)

    with torch.compiler.set_stance("fail_on_recompile"):
        shortcuts.reset_mock()
        assert_same(reference, model)
        assert shortcuts.call_count == STEPS - 2

        assert_same(reference, model, length=7)
        assert_same(reference, model, eos_token_id=generate(reference)[0][:, -4].tolist())
        for each in (reference, model):
            each.model.layers[0].mlp.up_proj.weight.data.neg_()
            each.lm_head.weight = torch.nn.Parameter(each.lm_head.weight.flip(0))
        assert_same(reference, model)

        samples = []
        for options in ({}, {"disable_compile": True}):
            torch.manual_seed(1)
            samples.append(generate(model, do_sample=True, **options))
        torch.testing.assert_close(*samples, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("as_processor", [True, False])
def test_a_users_callback_may_change_the_model_between_steps(device, shortcuts, as_processor):
    def swap(model, tokens, answer):
        if tokens.shape[-1] == 9:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.roll(1, 0))
        return answer

    def generate_and_swap(model):
        if as_processor:
            return generate(model, logits_processor=[lambda tokens, scores: swap(model, tokens, scores)])
        allowed = functools.partial(lambda model, _, tokens: swap(model, tokens, list(range(64))), model)
        return generate(model, prefix_allowed_tokens_fn=allowed)

    torch.testing.assert_close(*map(generate_and_swap, models(device)), rtol=1e-3, atol=1e-3)
    assert shortcuts.call_count == 0


@pytest.mark.parametrize("name", ["lm_head", "model.norm", "model.embed_tokens"])
def test_a_hook_that_stores_a_tensor_sees_the_last_step(device, name):
    def last_seen(model):
        seen = {}
        model.get_submodule(name).register_forward_hook(
            lambda _, inputs, output: seen.update(tensor=inputs[0] if "embed" in name else output)
        )
        generate(model)
        return seen["tensor"].cpu()

    torch.testing.assert_close(*map(last_seen, models(device)), rtol=1e-3, atol=1e-3)


def test_a_dispatch_mode_sees_every_step(device):
    def count(**options):
        with FlopCounterMode(display=False) as counter:
            return generate(models(device)[1], **options), counter.get_total_flops()

    torch.testing.assert_close(count(), count(disable_compile=True))


@pytest.mark.host_engine
def test_code_that_breaks_the_graph_runs_in_every_step(device):
    def count_calls(model):
        hook = mock.Mock(return_value=None)
        model.lm_head.register_forward_hook(torch.compiler.disable(lambda *arguments: hook(*arguments)))
        return generate(model), hook.call_count

    torch.testing.assert_close(*map(count_calls, models(device)), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_sliding_window_fills_up_and_slides(device):
    before = Traces.replays()
    assert_same(*models(device, "Mistral", sliding_window=12), max_new_tokens=18)
    assert Traces.replays() - before >= (10 if torch.mydev.engine() == "host" else 0)


@pytest.mark.slow
def test_a_longer_cache_is_compiled_for_once(device):
    reference, model = models(device)
    assert_same(reference, model)
    assert_same(reference, model, max_cache_len=30)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(reference, model, length=20, max_cache_len=41)


def test_a_long_compilation_shows_its_stage_and_a_wait_shows_nothing(monkeypatch):
    def slow_backend(graph, inputs):
        time.sleep(1.6)
        return graph

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    new_bar = mock.Mock()
    with progress.compile_progress("Waiting", new_bar):
        time.sleep(1.1)
        new_bar.assert_not_called()
        torch.compile(lambda x: x + 1, backend=slow_backend)(torch.ones(1))
    assert new_bar().set_description_str.call_args[0][0].startswith("Waiting: tracing Python, ")
    new_bar().close.assert_called_once()
