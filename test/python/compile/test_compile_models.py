"""Whole models under torch.compile, and the caches that outlast a process."""

import pytest
import small_models
import torch
from compiled import counted, fresh_dynamo  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize("name", small_models.FAMILIES)
def test_a_compiled_model_gives_the_cpus_loss_and_gradients(device, name):
    model, inputs = small_models.build(name)
    actual = small_models.loss_and_gradients(model, inputs, device, torch.compile)
    torch.testing.assert_close(actual, small_models.loss_and_gradients(model, inputs, "cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.simulator
def test_a_compiled_gpt2_training_step_needs_at_most_half_the_launches(device, record_property):
    model, inputs = small_models.build("gpt2")
    model, inputs = model.train().to(device), {name: value.to(device) for name, value in inputs.items()}

    def launches(forward):
        for _ in range(2):
            model.zero_grad()
            with counted() as counts:
                forward(**inputs)["loss"].backward()
        return counts["launches"]

    eager, compiled = launches(model), launches(torch.compile(model))
    record_property("launches", (eager, compiled))
    assert compiled <= eager / 2


@pytest.mark.slow
@pytest.mark.pretrained
def test_compiled_distilgpt2_generates_the_cpus_tokens(device):
    hf, name = small_models.hf, "distilbert/distilgpt2"
    model = hf.AutoModelForCausalLM.from_pretrained(name)
    prompt = hf.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt")
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    expected = model.generate(**prompt, **options)
    model.to(device).forward = torch.compile(model.forward, dynamic=True, fullgraph=True)
    assert model.generate(**prompt.to(device), **options).tolist() == expected.tolist()


@pytest.mark.slow
@pytest.mark.simulator
def test_a_second_process_compiles_nothing_and_another_engine_shares_nothing(run_python, tmp_path):
    def run(engine):
        """The graph cache's hits, and the compiled kernels on disk with their inodes, which a rewrite would change."""
        result = run_python(
            """
            import torch, torch_mydev
            print(torch.compile(lambda x: (x * 2 + 1).sum())(torch.ones(64).to("mydev")).item())
            print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
            """,
            MYDEV_ENGINE=engine,
            MYDEV_CACHE_DIR=tmp_path / "kernels",
            TORCHINDUCTOR_CACHE_DIR=tmp_path / "inductor",
        )
        assert result.stdout.split()[:1] == ["192.0"], result.stderr
        binaries = [*(tmp_path / "kernels").rglob("*"), *tmp_path.rglob("*.so")]
        return int(result.stdout.split()[1]), {path: path.stat().st_ino for path in binaries if path.is_file()}

    before = {}
    for engine in ("sim", "host"):
        first_hits, written = run(engine)
        assert (first_hits, len(written) > len(before)) == (0, True)
        assert run(engine) == (1, written)
        before = written
