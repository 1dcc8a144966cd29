"""One float32 sample of each OpInfo entry under torch.compile, against the eager CPU.

An entry that fails is tried with Inductor on the CPU. If it fails there too, it is skipped as none of ours.
"""

import warnings

import pytest
import torch

from conformance.checks import DEVICE, FULL_PRECISION_TOLERANCE, EntryCheck, on_cpu
from conformance.samples import calls, leaves_memory_unset, parametrize_with_float32_entries, tensors_in

SAMPLES_TO_CHOOSE_FROM = 24


def pytest_generate_tests(metafunc):
    parametrize_with_float32_entries(metafunc)


def largest_sample(op):
    def size(call):
        return sum(tensor.numel() for tensor in tensors_in((call.args, call.kwargs)))

    return max(calls(op, torch.float32, SAMPLES_TO_CHOOSE_FROM), key=size)


def check_compiled(op, call, device):
    eager = EntryCheck(op, torch.float32)
    expected, is_random = on_cpu(eager.forward, call)
    moved = call.to(device)
    torch.compiler.reset()
    function = op.get_op()
    actual = torch.compile(lambda args, kwargs: function(*args, **kwargs))(moved.args, moved.kwargs)
    torch.mydev.synchronize()
    if device == DEVICE:
        eager.assert_same_kind(actual, expected, moved)
    if not (is_random or leaves_memory_unset(op)):
        eager.assert_accurate(actual, expected, eager.forward, call, FULL_PRECISION_TOLERANCE)


def test_compiled_entry(op):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        call = largest_sample(op)
        try:
            check_compiled(op, call, DEVICE)
        except Exception:
            try:
                check_compiled(op, call, torch.device("cpu"))
            except Exception as error:
                pytest.skip(f"fails with Inductor on the CPU too: {type(error).__name__}")
            raise
