#include "csrc/host/gemm/gemm.h"

#include <algorithm>
#include <utility>

#include "csrc/host/gemm/gemv.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/gemm/packed_gemm.h"
#include "csrc/host/gemm/packing.h"

namespace mydev::host {
namespace {

bool SuitsGemv(const InstructionSet& /*isa*/, const Gemm& gemm) {
  return FitsGemv(gemm) && gemm.rows <= kGemvRows && gemm.depth >= 32;
}

bool SuitsFewRows(const InstructionSet& isa, const Gemm& gemm) {
  if (!FitsGemv(gemm) || gemm.rows > 24) return false;
  // A dot product ends in a sum across lanes, which a short one does not repay.
  if (gemm.depth < int64_t{16} * isa.lanes) return false;
  // Dot products load more than the micro-kernel does. They win where its vectors would be one, or an eighth empty.
  return gemm.rows <= isa.lanes || 8 * gemm.rows < 7 * RoundUp(gemm.rows, isa.lanes);
}

bool SuitsPackingA(const InstructionSet& isa, const Gemm& gemm) {
  return gemm.b.row_stride == 1 && IsFasterTransposed(isa, gemm);
}

absl::Status PackB(const Processor& processor, const Gemm& gemm) {
  return PackedGemm(processor, gemm, StridedPacker(*processor.isa, gemm.b));
}

absl::Status PackA(const Processor& processor, const Gemm& gemm) {
  Gemm swapped = gemm;
  std::swap(swapped.rows, swapped.columns);
  std::swap(swapped.row_bias, swapped.column_bias);
  swapped.a = gemm.b.Transposed();
  swapped.b = gemm.a.Transposed();
  swapped.c_is_transposed = !gemm.c_is_transposed;
  return PackB(processor, swapped);
}

// All but the last read b where it lies.
constexpr GemmCandidate kGemmCandidates[] = {
    {"GEMV", SuitsGemv, Gemv},
    {"few rows", SuitsFewRows, Gemv},
    {"packed a", SuitsPackingA, PackA},
    {"packed b", nullptr, PackB},
};

}  // namespace

const GemmCandidate& ChooseGemm(const InstructionSet& isa, const Gemm& gemm) {
  return FirstThatSuits(kGemmCandidates, isa, gemm);
}

void CopyTransposed(const Processor& processor, const Matrices& source, int64_t batch, int64_t rows, int64_t columns,
                    float* out) {
  constexpr int64_t kSide = 64;
  const int64_t bands = CeilDiv(rows, kSide);
  processor.ForEachShare(batch * bands, std::min(kSide, rows) * columns, [&](Range share) {
    for (int64_t task = share.begin; task < share.end; ++task) {
      const int64_t n = task / bands;
      const int64_t i = task % bands * kSide;
      processor.isa->For(source.data.dtype)
          .gemm->transpose(source.At(n, i, 0).data, source.column_stride, columns, std::min(kSide, rows - i),
                           out + (n * rows + i) * columns, columns, /*pad=*/false);
    }
  });
}

}  // namespace mydev::host
