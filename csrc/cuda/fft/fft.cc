#include "csrc/cuda/fft/fft.h"

#include <algorithm>
#include <optional>

#include "csrc/cuda/fft/fft_params.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

using device::FftPass;
using device::FftPoints;

// A butterfly of a prime costs its square. Past this, Bluestein's three transforms are cheaper.
constexpr int64_t kLargestPrimeRadix = 61;
constexpr int64_t kLongestSignal = int64_t{1} << 30;
// Of one copy of a block's lines. The usual size lets several blocks share a multiprocessor.
constexpr int64_t kUsualTileBytes = 16 << 10;
constexpr int64_t kLargestTileBytes = 32 << 10;
// Tiles hold their lines twice, and a table of roots. This is for the padding and the kernel's own arrays.
constexpr int64_t kSpareSharedBytes = 2560;
// Of a transform that takes several passes, so that a tile has enough lines to use whole sectors.
constexpr int64_t kLargestPassRadix = 256;

// Fours and small primes. Nothing if a larger prime is left.
std::optional<Dims> SmallFactors(int64_t n) {
  Dims factors;
  for (; n % 4 == 0; n /= 4) factors.push_back(4);
  for (int64_t prime = 2; prime <= kLargestPrimeRadix; ++prime) {
    for (; n % prime == 0; n /= prime) factors.push_back(prime);
  }
  return n == 1 ? std::optional(factors) : std::nullopt;
}

// The least product of twos, threes and fives that is at least `n`.
int64_t SmoothAtLeast(int64_t n) {
  int64_t best = 2 * n;
  for (int64_t fives = 1; fives < best; fives *= 5) {
    for (int64_t odd = fives; odd < best; odd *= 3) {
      int64_t length = odd;
      while (length < n) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

// As few radices as serve, and about equal.
Dims PassRadices(int64_t length, int64_t longest_line) {
  if (length <= longest_line) return {length};
  Dims factors = *SmallFactors(length);
  std::ranges::sort(factors, std::greater());
  for (size_t passes = 2;; ++passes) {
    Dims radices(passes, 1);
    for (const int64_t factor : factors) *std::ranges::min_element(radices) *= factor;
    if (std::ranges::max(radices) <= kLargestPassRadix) return radices;
  }
}

// Signals along the last dimension, and how to read or write them.
struct Signals {
  Tensor tensor;
  FftPoints points = FftPoints::kComplex;
  bool conjugate = false;
  bool chirp = false;
};

struct Scaling {
  double scale = 1;
  const void* filter = nullptr;
};

class Transformer {
 public:
  Transformer(DType complex, int64_t signal_length, Stream stream)
      : complex_(complex), signal_length_(signal_length), stream_(stream) {
    const int64_t shared = GetEngine().properties(stream.device).max_shared_memory_per_block;
    const bool is_roomy = shared >= 3 * kLargestTileBytes + kSpareSharedBytes;
    longest_line_ = (is_roomy ? kLargestTileBytes : kUsualTileBytes) / ElementSize(complex);
  }

  absl::Status Run(Signals source, Signals target, double scale) const {
    if (SmallFactors(signal_length_)) return Stockham(signal_length_, source, target, {scale});
    // Bluestein: between two multiplications by a chirp the transform is a convolution, which may be padded.
    const int64_t length = SmoothAtLeast(2 * signal_length_ - 1);
    MYDEV_ASSIGN_OR_RETURN(const Tensor filter, Empty({length}, complex_, stream_));
    MYDEV_ASSIGN_OR_RETURN(const Tensor spectra, Scratch(source.tensor, length));
    source.chirp = target.chirp = true;
    MYDEV_RETURN_IF_ERROR(Stockham(length, {filter, FftPoints::kChirp}, {filter}, {1 / static_cast<double>(length)}));
    MYDEV_RETURN_IF_ERROR(Stockham(length, source, {spectra}, {1, filter.data()}));
    return Stockham(length, {spectra, FftPoints::kComplex, /*conjugate=*/true}, target, {scale});
  }

 private:
  absl::StatusOr<Tensor> Scratch(const Tensor& like, int64_t length) const {
    Dims sizes(like.sizes().begin(), like.sizes().end());
    sizes.back() = length;
    return Empty(sizes, complex_, stream_);
  }

  absl::Status Stockham(int64_t length, Signals source, const Signals& target, const Scaling& scaling) const {
    int64_t joined = 1;
    const Dims radices = PassRadices(length, longest_line_);
    for (const int64_t radix : DimSpan(radices).first(radices.size() - 1)) {
      MYDEV_ASSIGN_OR_RETURN(const Tensor between, Scratch(target.tensor, length));
      MYDEV_RETURN_IF_ERROR(Pass(length, joined, radix, source, {between}, {}));
      source = {between};
      joined *= radix;
    }
    return Pass(length, joined, radices.back(), source, target, scaling);
  }

  absl::Status Pass(int64_t length, int64_t joined, int64_t radix, const Signals& source, const Signals& target,
                    const Scaling& scaling) const {
    // The lines are those of each signal's butterflies, in the order in which the source holds them.
    const auto with_last = [](DimSpan dims, int64_t last) {
      Dims changed(dims.begin(), dims.end());
      changed.back() = last;
      return changed;
    };
    const Tensor& input = source.tensor;
    MYDEV_ASSIGN_OR_RETURN(const MergedLayout lines,
                           MergeDims(with_last(input.sizes(), length / radix),
                                     {input.strides(), with_last(input.strides(), 0),
                                      with_last(target.tensor.strides(), 0), with_last(Dims(input.rank(), 0), 1)},
                                     DimOrder::kByStrides));
    const auto side = [](const Signals& signals, DimSpan strides, int64_t points_apart) {
      const int64_t step = signals.tensor.strides().back();
      return device::FftSide{MakeStrided<int64_t>(signals.tensor.data(), strides),
                             step,
                             signals.tensor.sizes().back(),
                             signals.points,
                             signals.conjugate,
                             signals.chirp,
                             /*across_lines=*/step * points_apart > 1};
    };
    FftPass pass{MakeShape<int64_t>(lines.sizes),
                 MakeStrided<int64_t>(nullptr, lines.strides[3]),
                 side(source, lines.strides[1], length / radix),
                 side(target, lines.strides[2], joined),
                 scaling.filter,
                 scaling.scale,
                 signal_length_,
                 length,
                 joined,
                 MakeDivider<int32_t>(radix)};

    const bool wants_lines = radix == length && (pass.source.across_lines || pass.target.across_lines);
    const int64_t tile = wants_lines ? longest_line_ : kUsualTileBytes / ElementSize(complex_);
    const int64_t block_lines =
        std::clamp<int64_t>(tile / radix, 1, std::min<int64_t>(lines.numel(), device::kMostFftLines));
    pass.block_lines = MakeDivider<int32_t>(block_lines);
    const Dims factors = *SmallFactors(radix);
    for (int64_t done = 1; const int64_t factor : factors) {
      pass.stages[pass.stage_count++] = {static_cast<int32_t>(factor), MakeDivider<int32_t>(done),
                                         MakeDivider<int32_t>(radix / factor)};
      done *= factor;
    }
    MYDEV_ASSIGN_OR_RETURN(
        const Kernel kernel,
        GetKernel("fft.cuh", "fft_pass", complex_ == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64));
    const int64_t shared_points = radix + 2 * block_lines * (radix / 2 * 2 + 1);
    return kernel.Launch(
        stream_, {{CeilDiv(lines.numel(), block_lines)}, {device::kFftThreads}, shared_points * ElementSize(complex_)},
        pass);
  }

  DType complex_;
  int64_t signal_length_;
  int64_t longest_line_;
  Stream stream_;
};

}  // namespace

absl::Status Fft(const Tensor& input, const FftOptions& options, const Tensor& out, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  const bool from_real = !IsComplex(input.dtype());
  const bool to_real = !IsComplex(out.dtype());
  const int64_t length = (to_real ? out : input).size(options.dim);
  MYDEV_REQUIRE(length <= kLongestSignal, kUnimplemented, "the transformed dimension has ", length,
                " points, and kernels take up to 2^30. Transform it in parts.");
  const auto signals = [&](const Tensor& tensor, bool is_real, bool other_is_real) {
    const FftPoints complex = other_is_real ? FftPoints::kHermitian : FftPoints::kComplex;
    // An inverse is the conjugate of the conjugate's transform.
    return Signals{tensor.Transpose(options.dim, tensor.rank() - 1), is_real ? FftPoints::kReal : complex,
                   options.inverse};
  };
  return Transformer((to_real ? input : out).dtype(), length, stream)
      .Run(signals(input, from_real, to_real), signals(out, to_real, from_real), options.scale);
}

}  // namespace mydev::cuda
