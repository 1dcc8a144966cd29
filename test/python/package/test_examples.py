import io
import re
import runpy
from pathlib import Path

import gguf_files
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def gpt_losses(*options):
    example = runpy.run_path(EXAMPLES / "train_gpt.py")
    return example["train"](example["parse"](["--steps=20", "--batch=4", "--context=16", "--width=32", *options]))


def test_the_gpt_example_follows_the_cpus_loss_curve_in_float32():
    exact = ("--float32", "--dropout=0")
    assert gpt_losses(*exact) == pytest.approx(gpt_losses(*exact, "--device=cpu"), abs=1e-3)


def test_the_gpt_example_learns_with_autocast_and_dropout():
    losses = gpt_losses()
    assert losses[-1] < losses[0] - 1


def test_the_chat_example_streams_answers_from_a_gguf_file_and_remembers_the_conversation(
    tmp_path, monkeypatch, capsys
):
    example = runpy.run_path(EXAMPLES / "chat.py")
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi\nMore\n"))
    path = gguf_files.write(tmp_path) / gguf_files.NAME
    messages = example["chat"](example["parse"]([str(path), "--max-new-tokens=3", "--context=128"]))
    printed = capsys.readouterr().out
    assert [message["role"] for message in messages] == ["user", "assistant"] * 2
    assert all(message["content"] and message["content"] in printed for message in messages[1::2])
    first, second = map(int, re.findall(r"prompt: (\d+) tokens, [\d.]+ a second; answer: 3 tokens, [\d.]+", printed))
    assert second > first + len("More")
