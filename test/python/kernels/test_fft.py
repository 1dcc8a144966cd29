"""Fourier transforms of any length and layout."""

import functools
import random

import pytest
import torch
from counting import count
from cpu_reference import assert_matches_cpu, noise, to_device
from torch import fft
from torch._subclasses import FakeTensorMode

pytestmark = pytest.mark.cuda_engine

# Each radix; the longest of one pass; two and three passes; Bluestein's algorithm in one pass and in two.
LENGTHS = [1, 2, 3, 8, 35, 400, 61 * 59, 3**7, 4096, 5000, 61**3, 2**17, 67, 2 * 1009, 4099]


def relative_error(actual, exact):
    return ((actual.cpu().to(exact.dtype) - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("length", LENGTHS)
def test_the_error_is_within_ten_times_the_cpus(device, length):
    rows = 3 if length < 10_000 else 1
    signal = noise(rows, length, dtype=torch.complex64)
    cases = [(fft.fft, signal), (fft.rfft, signal.real), (lambda x: fft.irfft(x, length), signal)]
    for transform, x in cases[:rows]:
        exact = transform(x.to(torch.promote_types(x.dtype, torch.float64)))
        allowed = 10 * max(relative_error(transform(x), exact), 1e-8)
        assert relative_error(transform(x.to(device)), exact) < allowed


@pytest.mark.parametrize("length", [30, 2048, 2310, 1031])
def test_float64_keeps_its_precision(device, length):
    x = noise(2, length, dtype=torch.complex128)
    assert relative_error(fft.ifft(x.to(device)), fft.ifft(x)) < 3e-15


def transforms_of_any_layout():
    rng = random.Random(0)
    for _ in range(60):
        name = rng.choice(["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
        rank = rng.randint(1, 4)
        sizes = [rng.choice([2, 3, 4, 7, 10] if dim else [2, 6, 67]) for dim in range(rank)]
        dtype = torch.float32 if name in ("rfftn", "ihfftn") else rng.choice([torch.float32, torch.complex64])
        x = noise(*sizes, 2, dtype=dtype)[..., 1] if rng.random() < 0.5 else noise(*sizes, dtype=dtype).conj()
        x = x.permute(rng.sample(range(rank), rank))
        options = {"dim": rng.sample(range(rank), rng.randint(1, rank)), "norm": rng.choice([None, "ortho", "forward"])}
        yield functools.partial(getattr(fft, name), **options), x


def test_any_layout_gives_the_cpus_values(device):
    for transform, x in transforms_of_any_layout():
        assert relative_error(transform(to_device(x, device)), transform(x)) < 2e-6, (transform, x.shape)


def test_a_transform_has_the_strides_that_compiled_code_expects(device):
    for transform, x in transforms_of_any_layout():
        actual = transform(moved := to_device(x, device))
        with FakeTensorMode() as mode:
            assert actual.stride() == transform(mode.from_tensor(moved)).stride(), (transform, x.shape)


def test_a_long_outer_dimension_is_transformed_in_place_of_the_inner_ones_result():
    assert_matches_cpu(lambda x: fft.rfft2(x, norm="ortho"), noise(4500, 4), rtol=1e-5, atol=1e-5)


def test_the_ends_of_a_real_signals_spectrum_are_real(device):
    assert fft.rfft(noise(5, 2 * 67).to(device)).imag[:, [0, -1]].count_nonzero() == 0


def test_a_nan_spoils_only_its_own_signal(device):
    x = noise(4, 12)
    x[1, 3] = torch.nan
    assert fft.rfft(x.to(device)).isnan().any(1).tolist() == [False, True, False, False]


def test_stft_and_istft_match_with_their_gradients():
    def analyse(wave, window):
        spectrum = torch.stft(wave, 400, 160, window=window, return_complex=True)
        return spectrum, torch.istft(spectrum, 400, 160, window=window)

    assert_matches_cpu(analyse, noise(2, 1600).requires_grad_(), torch.hann_window(400), rtol=1e-4, atol=2e-4)


@pytest.mark.filterwarnings("ignore:ComplexHalf support")
def test_stft_takes_float16(device):
    wave, window = noise(256).half(), torch.hann_window(64).half()
    actual = torch.stft(wave.to(device), 64, window=window.to(device), return_complex=True)
    assert actual.dtype == torch.complex32
    assert relative_error(actual, torch.stft(wave.float(), 64, window=window.float(), return_complex=True)) < 2e-3


@pytest.mark.filterwarnings("ignore:ComplexHalf support")
def test_torch_fft_refuses_float16_and_takes_complex32(device):
    signal = noise(48).half()
    with pytest.raises(RuntimeError, match="Unsupported dtype Half"):
        fft.rfft(signal[:32].to(device))
    assert relative_error(fft.fft(signal.to(device, torch.complex32)), fft.fft(signal.float())) < 1e-3


@pytest.mark.simulator
def test_a_transform_that_fits_in_a_block_moves_its_data_once():
    counts = count(fft.rfft, noise(16, 400))
    assert counts["launches"] == 1
    assert (counts["global_bytes_read"], counts["global_bytes_written"]) == (16 * 400 * 4, 16 * 201 * 8)


@pytest.mark.simulator
def test_the_work_for_a_prime_length_grows_as_n_log_n():
    short, long = (count(fft.fft, noise(n, dtype=torch.complex64))["instructions"] for n in (2503, 25013))
    assert long < 15 * short
