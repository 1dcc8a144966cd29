import runpy
from pathlib import Path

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
