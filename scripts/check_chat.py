"""The main job: a pretrained chat model answers with the CPU's tokens, on the kernels of the engine in MYDEV_ENGINE."""

import sys

import torch
import torch_mydev
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is the capital of France?"}]


def kernel_calls(engine: str) -> int | None:
    """Only the host engine and the simulator count them."""
    if engine == "host":
        return torch.ops.mydev._host_kernel_calls()
    return torch_mydev.sim.counters()["launches"] if engine == "sim" else None


def main() -> None:
    engine = torch.mydev.engine()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # In the checkpoint's bfloat16, the order of a sum could decide between two tokens.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    options["max_new_tokens"] = 6 if engine == "sim" else 32

    expected = model.generate(**prompt, **options)
    model.to("mydev")
    actual = model.generate(**prompt.to("mydev"), **options)
    answer = tokenizer.decode(actual.sequences[0, prompt.input_ids.shape[1] :])
    calls = kernel_calls(engine)
    print(f"PyTorch {torch.__version__}, engine {engine}, {calls or 'uncounted'} kernel calls: {answer!r}")

    if actual.sequences.device.type != "mydev" or actual.sequences.tolist() != expected.sequences.tolist():
        sys.exit(f"The CPU's text is {tokenizer.decode(expected.sequences[0])!r}.")
    torch.testing.assert_close(torch.cat(actual.logits).cpu(), torch.cat(expected.logits), rtol=0, atol=2e-3)
    products = len(actual.logits) * sum(isinstance(layer, torch.nn.Linear) for layer in model.modules())
    if calls is not None and calls < products:
        sys.exit(f"Our kernels ran {calls} times, but the linear layers alone need {products}.")
    if fallbacks := torch.mydev.fallback_counts():
        sys.exit(f"These ops fell back to the CPU: {fallbacks}")


if __name__ == "__main__":
    main()
