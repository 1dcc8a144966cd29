"""Each OpInfo entry in a graph: a replay gives what an eager call does, unless the capture is refused."""

import warnings

import pytest
import torch

from conformance.checks import DEVICE, SEED
from conformance.samples import calls, leaves_memory_unset, parametrize_with_float32_entries, tensors_in

SAMPLES = 4


def pytest_generate_tests(metafunc):
    parametrize_with_float32_entries(metafunc)


def run(op, call):
    """Its results, and its operands, which it may have changed."""
    return tensors_in((op.get_op()(*call.args, **call.kwargs), call.args, call.kwargs))


@pytest.fixture(autouse=True)
def quiet_and_unseeded(monkeypatch):
    # OpInfo's random entries seed the generators themselves, which a capture refuses.
    monkeypatch.setattr(torch, "manual_seed", lambda seed: torch.default_generator.manual_seed(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def test_captured_entry(op):
    refusals = []
    samples = calls(op, torch.float32, SAMPLES)
    for call in samples:
        torch.mydev.manual_seed(SEED)
        expected = run(op, call.to(DEVICE))
        graph, moved = torch.mydev.Graph(), call.to(DEVICE)
        try:
            with torch.mydev.graph(graph):
                actual = run(op, moved)
        except RuntimeError as error:
            if "during graph capture" not in str(error):
                raise
            refusals.append(error)
            continue
        torch.mydev.manual_seed(SEED)
        graph.replay()
        if not leaves_memory_unset(op):
            torch.testing.assert_close(actual, expected, equal_nan=True, msg=lambda text, call=call: f"{call}: {text}")
    if refusals and len(refusals) == len(samples):
        pytest.skip(f"refused: {refusals[0]}")
