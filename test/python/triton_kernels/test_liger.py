"""A library that brings Triton kernels of its own."""

import pytest

pytest.importorskip("liger_kernel")

TRAIN = """
    import copy, torch, torch_mydev, transformers

    def losses(model, device):
        optimizer, values = torch.optim.SGD(model.to(device).train().parameters(), 0.5), []
        for _ in range(3):
            loss = model(input_ids=tokens.to(device), labels=tokens.to(device)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            values.append(loss.item())
        return torch.tensor(values)

    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(96, (2, 12))
    expected = losses(copy.deepcopy(model), "cpu")
    assert expected[-1] < expected[0] - 0.1

    import triton
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    launched = set()
    triton.knobs.runtime.launch_enter_hook.add(lambda launch: launched.add(launch.get()["name"]))
    apply_liger_kernel_to_llama(model=model)
    torch.testing.assert_close(losses(model, DEVICE), expected)
    for kind in "rms_norm_forward", "rms_norm_backward", "rope", "swiglu_forward", "swiglu_backward", "cross_entropy":
        assert any(kind in name for name in launched), (kind, launched)
"""


@pytest.mark.cuda_engine
@pytest.mark.slow
@pytest.mark.parametrize("name", ["mydev", "cuda"])
def test_a_llama_trains_with_ligers_kernels_and_has_the_cpus_losses(run_python, name):
    """In a process of its own, since Liger patches transformers."""
    result = run_python(TRAIN.replace("DEVICE", repr(name)), MYDEV_REDIRECT_CUDA=int(name == "cuda"))
    assert result.returncode == 0, result.stderr
