// Batches of matrices as the launchers of csrc/cuda/linalg take them, and the way into ATen's own linear algebra.
#pragma once

#include <string>
#include <utility>

#include "csrc/cuda/linalg/linalg.h"
#include "torch_ext/aten/linalg.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {

inline constexpr DTypeSet kLapackTypes{at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};

// In() and Out(), with one batch dimension before the last `rank`. That must be a view of an output.
mydev::Tensor InBatch(const at::Tensor& tensor, int64_t rank = 2);
mydev::Tensor OutBatch(const at::Tensor& tensor, int64_t rank = 2);

// The batch sizes of `matrices`, and then `last`.
at::DimVector BatchSizes(const at::Tensor& matrices, at::IntArrayRef last = {});

// Uninitialised and column-major, with the batch sizes and the dtype of `like`.
at::Tensor NewMatrices(const at::Tensor& like, int64_t rows, int64_t columns);
void SetIdentity(const at::Tensor& matrices);

// a b, for equal batch sizes. Unlike at::matmul, it heeds neither autocast nor the switch for TF32.
at::Tensor FullPrecisionProduct(const at::Tensor& a, const at::Tensor& b);

// b = inverse(a) b. `a` is broadcast.
void SolveTriangularInPlace(const at::Tensor& a, bool upper, bool unit, const at::Tensor& b);

// Registers a structured op with the `impl` that ATen shares among devices, which only calls stubs and other ops.
// ReuseAten cannot: the CPU's wrapper of a structured op allocates on the CPU.
template <class Native, size_t kOutputs>
void ReuseStructured(OpTable& table, const std::string& name, const std::string& out_overload) {
  struct Implementation final : Native {
    explicit Implementation(const Prepared& prepared) : prepared(prepared) {}
    const at::Tensor& maybe_get_output(int64_t index) override { return prepared.output(index); }
    const Prepared& prepared;
  };
  AddStructured<Native, kOutputs>(table, name, out_overload, [](const Prepared& op, const auto&... arguments) {
    [&]<size_t... kOutput>(std::index_sequence<kOutput...>) {
      Implementation(op).impl(arguments..., op.output(kOutput)...);
    }(std::make_index_sequence<kOutputs>());
  });
}

}  // namespace torch_mydev
