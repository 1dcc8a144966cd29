"""What it takes for one OpInfo entry to pass with one dtype."""

import contextlib
import re
import warnings
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from conformance.invariants import invariants
from conformance.samples import Call, calls, leaves_memory_unset, map_leaves, misaligned, tensors_in, widened, with_gaps

DEVICE = torch.device("mydev:0")
SEED = 42  # The one that OpInfo's random entries set.

# Relative and absolute alike, by the sample's dtype. Other dtypes get float32's, and integer results are exact.
TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 4e-2, torch.complex32: 1e-2}
FULL_PRECISION_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 1e-3
GRADIENT_DTYPES = (torch.float32, torch.float64, torch.complex64)


class Mismatch(AssertionError):
    pass


class StrideMismatch(AssertionError):
    """Raised last, so it means that every value was right."""


def on_cpu(run, call):
    """Returns the result, and whether it is random; or None if the CPU refuses this form of the call."""
    seeded = torch.default_generator.manual_seed(SEED).get_state()
    with mock.patch("torch.testing._utils.freeze_rng_state", contextlib.nullcontext):
        try:
            result = run(call.to("cpu"))
        except Exception:
            return None
    return result, not torch.equal(seeded, torch.get_rng_state())


def comparable(leaf):
    if not isinstance(leaf, torch.Tensor):
        return leaf
    leaf = leaf.detach().cpu()
    return leaf if leaf.layout == torch.strided else leaf.to_dense()


def assert_values(actual, expected, tolerance):
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        inexact = isinstance(wanted, float | complex) or (
            isinstance(wanted, torch.Tensor) and (wanted.is_floating_point() or wanted.is_complex())
        )
        if inexact or isinstance(wanted, torch.Tensor):
            allowed = tolerance if inexact else 0
            torch.testing.assert_close(
                comparable(got), comparable(wanted), rtol=allowed, atol=allowed, equal_nan=True, check_dtype=False
            )
        else:
            assert got == wanted, f"{got} is not {wanted}"


def significant_strides(tensor):
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return None
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


class EntryCheck:
    def __init__(self, op, dtype):
        self.op, self.dtype = op, dtype
        self.tolerance = TOLERANCE.get(dtype, FULL_PRECISION_TOLERANCE)
        self.compared = 0
        self.stride_mismatch = None

    def run(self, limit):
        samples = calls(self.op, self.dtype, limit)
        for call in samples:
            self.compare("values", self.forward, call, strides=True)
            self.compare("non-contiguous input", self.forward, call.map_tensors(with_gaps))
        for call in samples[: max(2, limit // 4)]:
            self.compare("offset input", self.forward, call.map_tensors(misaligned))
            if self.op.inplace_variant:
                self.compare("in place", self.in_place, call.map_tensors(with_gaps))
            if self.op.supports_out:
                self.compare_out(call)
        if self.has_gradients():
            for i, call in enumerate(calls(self.op, self.dtype, limit, requires_grad=True)):
                call = call.map_tensors(with_gaps) if i % 4 == 3 else call
                self.compare("gradients", self.gradients, call, tolerance=GRADIENT_TOLERANCE)
        if self.dtype == torch.float32 and self.op.error_inputs_func:
            for error in self.op.error_inputs("cpu"):
                self.compare_error(error)
        assert self.compared > 0, "the CPU ran none of the samples"
        if self.stride_mismatch:
            raise StrideMismatch(self.stride_mismatch)

    def has_gradients(self):
        return self.dtype in GRADIENT_DTYPES and all(
            self.dtype in self.op.supported_backward_dtypes(device) for device in ("cpu", "cuda")
        )

    def forward(self, call):
        return self.op(*call.args, **call.kwargs)

    def in_place(self, call):
        self.op.inplace_variant(*call.args, **call.kwargs)
        return call.args[0]

    def gradients(self, call):
        inputs = [tensor for tensor in tensors_in((call.args, call.kwargs)) if tensor.requires_grad]
        outputs = [tensor for tensor in tensors_in(invariants(self.op, self.forward(call))) if tensor.requires_grad]
        generator = torch.Generator().manual_seed(1)
        weights = [torch.randn(out.shape, generator=generator).to(out.device, out.dtype) for out in outputs]
        return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)

    def compare_out(self, call):
        reference = on_cpu(self.forward, call)
        if reference is None or not tensors_in(reference[0]):
            return

        def into_out(call):
            self.forward(call)
            return call.kwargs["out"]

        result = reference[0] if isinstance(reference[0], torch.Tensor) else tuple(reference[0])
        if any(tensor.layout != torch.strided for tensor in tensors_in(result)):
            return
        for kind, make in (("strided", lambda t: with_gaps(torch.ones_like(t))), ("empty", lambda t: t.new_empty(0))):
            with_out = Call(call.name, call.args, {**call.kwargs, "out": map_leaves(make, result)})
            self.compare(f"{kind} out=", into_out, with_out)

    def compare(self, what, run, call, strides=False, tolerance=None):
        reference = on_cpu(run, call)
        if reference is None:
            return
        expected, is_random = reference
        self.compared += 1
        try:
            moved = call.to(DEVICE)
            actual = run(moved)
            torch.mydev.synchronize()
            self.assert_same_kind(actual, expected, moved)
            if not (is_random or leaves_memory_unset(self.op)):
                self.assert_accurate(actual, expected, run, call, tolerance or self.tolerance)
        except Exception as error:
            raise Mismatch(f"{what}: {call}\n{type(error).__name__}: {error}") from error
        if strides:
            got, wanted = ([significant_strides(t) for t in tensors_in(tree)] for tree in (actual, expected))
            if got != wanted:
                self.stride_mismatch = f"strides: {call}\n{got} are not {wanted}"

    @staticmethod
    def assert_same_kind(actual, expected, call):
        got, wanted = ([(t.shape, t.dtype, t.layout) for t in tensors_in(tree)] for tree in (actual, expected))
        assert got == wanted, f"{got} are not {wanted}"
        # A factory that was given no device makes a CPU tensor.
        if tensors_in((call.args, call.kwargs)) or call.kwargs.get("device"):
            assert all(tensor.device == DEVICE for tensor in tensors_in(actual)), "a result is not on the device"

    def assert_accurate(self, actual, expected, run, call, tolerance):
        """Where the CPU's own rounding is the larger error, its float64 result decides."""

        def unique(result):
            return result if run == self.gradients else invariants(self.op, result)

        try:
            assert_values(unique(actual), unique(expected), tolerance)
        except AssertionError as against_cpu:
            precise = on_cpu(run, call.map_tensors(widened))
            try:
                assert precise
                assert_values(unique(actual), unique(precise[0]), tolerance)
            except AssertionError:
                raise against_cpu from None

    def compare_error(self, error):
        call = Call.of(self.op, error.sample_input)
        if on_cpu(self.forward, call) is not None:
            return
        try:
            self.forward(call.to(DEVICE))
            torch.mydev.synchronize()
        except Exception as raised:
            pytorchs_own = isinstance(raised, error.error_type) and re.search(error.error_regex, str(raised))
            # A kernel finds a bad index only as it runs, and says so in our words.
            if pytorchs_own or (isinstance(raised, IndexError) and re.match(r"\w+\(\): ", str(raised))):
                return
            raise Mismatch(f"error: {call}\n{raised!r} is not {error.error_type} {error.error_regex!r}") from raised
        raise Mismatch(f"error: {call}\nno {error.error_type.__name__} like {error.error_regex!r}")


def check_entry(op, dtype, limit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        EntryCheck(op, dtype).run(limit)
