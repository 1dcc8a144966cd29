"""A conversation with a language model on mydev. An empty line ends it.

python examples/chat.py HuggingFaceTB/SmolLM2-135M-Instruct
python examples/chat.py path/to/model-Q4_K_M.gguf
python examples/chat.py owner/repository --gguf-file model-Q4_K_M.gguf
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch_mydev  # noqa: F401
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BatchEncoding,
    PreTrainedTokenizerBase,
    TextIteratorStreamer,
)

Messages = list[dict[str, str]]


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, folder or file"
    )
    parser.add_argument("--gguf-file", help="a file in the model's folder or repository")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    parser.add_argument("--system", help="a system prompt")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--context", type=int, default=2048, help="tokens in the static cache; 0 compiles nothing")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    options = parser.parse_args(arguments)
    if options.model.endswith(".gguf"):
        path = Path(options.model).absolute()
        if not path.is_file():
            parser.error(f"{path} does not exist. For a file on the Hub, give the repository and --gguf-file.")
        options.model, options.gguf_file = str(path.parent), path.name
    return options


def read_lines() -> Iterator[str]:
    try:
        while line := input("> ").strip():
            yield line
    except (EOFError, KeyboardInterrupt):
        print()


def tokenize(tokenizer: PreTrainedTokenizerBase, messages: Messages) -> BatchEncoding:
    if tokenizer.chat_template:
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    # A base model goes on with the text.
    return tokenizer("".join(message["content"] for message in messages), return_tensors="pt")


def answer(generate: Callable[..., torch.Tensor], tokenizer: PreTrainedTokenizerBase, prompt: BatchEncoding) -> str:
    """Prints the answer as it grows, and then its speed."""
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    length, times = prompt.input_ids.shape[1], [time.perf_counter()]
    with ThreadPoolExecutor(1) as thread:
        generation = thread.submit(generate, **prompt, streamer=streamer)
        generation.add_done_callback(lambda _: streamer.end())  # Also after an error.
        try:
            for text in streamer:
                times.append(time.perf_counter())
                print(text, end="", flush=True)
        finally:
            streamer.put = lambda _: sys.exit()  # After Ctrl-C, this ends the thread at its next token.
    tokens = generation.result()[0, length:]
    speeds = f"prompt: {length} tokens, {length / (times[1] - times[0]):.1f} a second"
    if len(tokens) > 1:
        speeds += f"; answer: {len(tokens)} tokens, {(len(tokens) - 1) / (times[-1] - times[1]):.1f} a second"
    print(f"\n[{speeds}]")
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


def chat(options: argparse.Namespace) -> Messages:
    print(f"Loading {options.gguf_file or options.model} on mydev's {torch.mydev.engine()} engine", flush=True)
    file = {"gguf_file": options.gguf_file} if options.gguf_file else {}
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype, device_map="mydev", **file)
    print(f"The weights take {torch.mydev.memory_allocated() / 1e6:.0f} MB. Loading the tokenizer", flush=True)
    tokenizer = AutoTokenizer.from_pretrained(options.model, **file)
    settings = {"max_new_tokens": options.max_new_tokens, "pad_token_id": tokenizer.eos_token_id, "do_sample": False}
    if options.temperature > 0:
        settings.update(do_sample=True, temperature=options.temperature)
    generate = functools.partial(model.generate, **settings)
    if options.context > 0:
        generate = functools.partial(generate, cache_implementation="static", max_cache_len=options.context)
        # This compiles the decoding step, so that no answer waits for that.
        greeting = tokenize(tokenizer, [{"role": "user", "content": "Hi"}]).to("mydev")
        generate(**greeting, min_new_tokens=2, max_new_tokens=2)

    messages = [{"role": "system", "content": options.system}] if options.system else []
    for line in read_lines():
        messages.append({"role": "user", "content": line})
        content = answer(generate, tokenizer, tokenize(tokenizer, messages).to("mydev"))
        messages.append({"role": "assistant", "content": content})
    return messages


if __name__ == "__main__":
    chat(parse())
