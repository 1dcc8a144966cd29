#include "csrc/cuda/sort/sort.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/reduce/reduce.h"
#include "csrc/cuda/sort/radix_sort.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using device::kLogSortTile;
using device::SortPass;

constexpr std::string_view kSortFile = "sort.cuh";
constexpr std::string_view kSearchFile = "search.cuh";
constexpr int64_t kFewestBlockItems = 64;
constexpr int64_t kSharedBlockItems = 512;

int64_t Exp2(int log) { return static_cast<int64_t>(uint64_t{1} << static_cast<unsigned>(log)); }
int CeilLog2(int64_t n) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(n - 1))); }

uint64_t InfinityBits(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 0x7c00;
    case DType::kBFloat16:
      return 0x7f80;
    case DType::kFloat32:
      return 0x7f800000;
    case DType::kFloat64:
      return 0x7ff0000000000000;
    default:
      return 0;
  }
}

// When few items are wanted, the best of each tile meet in further tiles, and nothing is left to merge.
bool GoesByHeats(int64_t wanted) { return CeilLog2(wanted) < kLogSortTile; }

// A digit costs a pass and two small launches, and a merge just a pass.
bool GoesByDigits(int64_t length, int64_t wanted, int element_size) {
  return !GoesByHeats(wanted) && CeilLog2(length) - kLogSortTile > element_size * 8 / device::kDigitBits;
}

class Sorter {
 public:
  Sorter(const SortPass& pass, DType bits, int64_t wanted, Stream stream)
      : pass_(pass), bits_(bits), item_bytes_(ElementSize(bits) == 8 ? 16 : 8), wanted_(wanted), stream_(stream) {}

  absl::Status Run() {
    const bool by_heats = GoesByHeats(wanted_);
    do {
      MYDEV_RETURN_IF_ERROR(SortTiles(by_heats));
    } while (by_heats && pass_.target);
    for (; pass_.target; ++pass_.log_run) MYDEV_RETURN_IF_ERROR(MergeRuns());
    return absl::OkStatus();
  }

 private:
  absl::Status SortTiles(bool by_heats) {
    pass_.log_run = std::min(CeilLog2(pass_.source_length), kLogSortTile);
    pass_.log_kept = by_heats ? CeilLog2(wanted_) : pass_.log_run;
    const int64_t tile = Exp2(pass_.log_run);
    const int64_t tiles = CeilDiv(pass_.source_length, tile);
    MYDEV_RETURN_IF_ERROR(ChooseTarget(tiles == 1, by_heats ? tiles * Exp2(pass_.log_kept) : pass_.source_length));
    const int64_t slots = pass_.rows * tiles * tile;
    const int64_t items = std::max(tile, std::clamp(PowerOfTwoAtLeast(slots), kFewestBlockItems, kSharedBlockItems));
    return Launch("sort_tiles", {{CeilDiv(slots, items)}, {items / 2}, items * item_bytes_});
  }

  absl::Status MergeRuns() {
    MYDEV_RETURN_IF_ERROR(ChooseTarget(pass_.source_length <= 2 * Exp2(pass_.log_run), pass_.source_length));
    return Launch("merge_runs",
                  {{pass_.rows * CeilDiv(pass_.target_length, device::kMergeChunk)}, {device::kMergeThreads}});
  }

  absl::Status ChooseTarget(bool is_last, int64_t length) {
    // Lists never grow, so the one that was read last time is long enough.
    if (!is_last && !target_) {
      MYDEV_ASSIGN_OR_RETURN(target_, AllocateBuffer(pass_.rows * length * item_bytes_, stream_));
    }
    pass_.target = is_last ? nullptr : target_->data();
    pass_.target_length = is_last ? wanted_ : length;
    return absl::OkStatus();
  }

  absl::Status Launch(std::string_view name, const LaunchShape& shape) {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kSortFile, name, bits_));
    MYDEV_RETURN_IF_ERROR(kernel.Launch(stream_, shape, pass_));
    std::swap(source_, target_);
    pass_.source = pass_.target;
    pass_.source_length = pass_.target_length;
    return absl::OkStatus();
  }

  SortPass pass_;
  DType bits_;
  int64_t item_bytes_;
  int64_t wanted_;
  Stream stream_;
  BufferPtr source_;
  BufferPtr target_;
};

Operand RowStarts(const Tensor& rows) { return Operand::Address(rows.Narrow(rows.rank() - 1, 0, 1)); }
Operand Integer(int64_t value) { return Operand::Exact(value, DType::kInt64); }
Operand Flag(bool value) { return Operand::Exact(value, DType::kBool); }

absl::Status FindPlaces(Statistic statistic, const Tensor& sorted, const Tensor& places, Stream stream) {
  const int last = sorted.rank() - 1;
  if (statistic == Statistic::kRank) return Fill(places, sorted.size(last) - 1, stream);
  if (statistic != Statistic::kMode) {
    return Map({kSearchFile, "median_place"}, sorted.dtype(), places,
               {RowStarts(sorted), Integer(sorted.size(last)), Flag(statistic == Statistic::kNanMedian)}, stream);
  }
  Dims along_rows(sorted.rank(), 0);
  along_rows[last] = 1;
  MYDEV_ASSIGN_OR_RETURN(const Tensor lengths, Empty(sorted.sizes(), DType::kInt64, stream));
  MYDEV_RETURN_IF_ERROR(Map({kSearchFile, "run_length"}, sorted.dtype(), lengths,
                            {RowStarts(sorted), Operand::Offset(along_rows)}, stream));
  return ArgExtreme(Extremum::kMax, lengths, OneDim(last), std::nullopt, places, stream);
}

}  // namespace

absl::Status Sort(const Tensor& input, bool descending, const Tensor& values, const Tensor& indices, Stream stream) {
  if (values.numel() == 0) return absl::OkStatus();
  const int64_t length = input.sizes().back();
  MYDEV_REQUIRE(length < std::numeric_limits<uint32_t>::max(), kUnimplemented, "the sorted dimension has ", length,
                " elements, and kernels take fewer than 2^32. Sort it in parts.");
  // The last launch reads the input while it writes the values, so they must not share memory.
  Tensor rows = input;
  if (!input.IsContiguous() || input.buffer() == values.buffer() || input.buffer() == indices.buffer()) {
    MYDEV_ASSIGN_OR_RETURN(rows, Empty(input.sizes(), input.dtype(), stream));
    MYDEV_RETURN_IF_ERROR(Copy(rows, input, stream));
  }
  // Signed integers and floating types follow the unsigned ones.
  const device::KeyOrder order{input.dtype() >= DType::kInt8 ? uint64_t{1} << (8U * input.element_size() - 1) : 0,
                               InfinityBits(input.dtype()), descending};
  const int64_t wanted = values.sizes().back();
  SortPass pass{rows.data(), rows.numel() / length, length, order};
  pass.source_length = length;
  return WriteContiguous(values, input.dtype(), stream, [&](const Tensor& sorted) {
    return WriteContiguous(indices, DType::kInt64, stream, [&](const Tensor& positions) {
      if (GoesByDigits(length, wanted, input.element_size())) return RadixSort(rows, order, sorted, positions, stream);
      pass.values = sorted.data();
      pass.indices = static_cast<int64_t*>(positions.data());
      return Sorter(pass, BitsType(input.element_size()), wanted, stream).Run();
    });
  });
}

absl::Status PickSorted(Statistic statistic, int64_t rank, const Tensor& input, const Tensor& values,
                        const Tensor& indices, Stream stream) {
  Dims sizes(input.sizes().begin(), input.sizes().end());
  if (statistic == Statistic::kRank) sizes.back() = rank + 1;
  MYDEV_ASSIGN_OR_RETURN(const Tensor sorted, Empty(sizes, input.dtype(), stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor order, Empty(sizes, DType::kInt64, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor places, Empty(values.sizes(), DType::kInt64, stream));
  MYDEV_RETURN_IF_ERROR(Sort(input, /*descending=*/false, sorted, order, stream));
  MYDEV_RETURN_IF_ERROR(FindPlaces(statistic, sorted, places, stream));
  return ForEach({kSearchFile, "pick_sorted"}, DType::kInt64, values.sizes(),
                 {Operand::Result(values.AsBits()), Operand::Result(indices), RowStarts(sorted.AsBits()),
                  RowStarts(order), places},
                 stream);
}

absl::Status SearchSorted(const Tensor& sorted, const Tensor& values, bool right, const Tensor& out, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Tensor rows, Contiguous(sorted, stream));
  return Map({kSearchFile, "search_sorted"}, values.dtype(), out,
             {values, rows.rank() == 1 ? Operand::Address(rows.Select(0, 0)) : RowStarts(rows),
              Integer(rows.sizes().back()), Flag(right)},
             stream);
}

}  // namespace mydev::cuda
