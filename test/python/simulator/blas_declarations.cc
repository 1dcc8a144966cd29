// Compares csrc/cuda/libraries/blas_api.h with cublasLt.h, and has the real library accept each attribute's size.
// test_nvidia_tools.py builds and runs it. It needs no GPU.
#include <cublasLt.h>

#include <cstdio>

#include "csrc/cuda/libraries/blas_api.h"

namespace {

using namespace mydev::cuda::lt;

template <class Ours, class Theirs>
constexpr bool Same(Ours ours, Theirs theirs) {
  return sizeof ours == sizeof theirs && static_cast<int64_t>(ours) == static_cast<int64_t>(theirs);
}

static_assert(Same(Result::kSuccess, CUBLAS_STATUS_SUCCESS));
static_assert(Same(Result::kAllocFailed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(Same(Result::kArchMismatch, CUBLAS_STATUS_ARCH_MISMATCH));
static_assert(Same(Result::kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED));
static_assert(Same(DataType::kFloat16, CUDA_R_16F) && Same(DataType::kBFloat16, CUDA_R_16BF));
static_assert(Same(DataType::kFloat32, CUDA_R_32F) && Same(DataType::kFloat64, CUDA_R_64F));
static_assert(Same(Compute::kFloat32, CUBLAS_COMPUTE_32F) && Same(Compute::kFloat64, CUBLAS_COMPUTE_64F));
static_assert(Same(Compute::kTf32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(Same(Operation::kPlain, CUBLAS_OP_N) && Same(Operation::kTransposed, CUBLAS_OP_T));
static_assert(Same(Epilogue::kNone, CUBLASLT_EPILOGUE_DEFAULT) && Same(Epilogue::kBias, CUBLASLT_EPILOGUE_BIAS));
static_assert(Same(Reductions::kInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));

static_assert(sizeof(Algorithm) == sizeof(cublasLtMatmulAlgo_t));
static_assert(sizeof(Suggestion) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(Suggestion, workspace_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(Suggestion, state) == offsetof(cublasLtMatmulHeuristicResult_t, state));

// Compiles only if the two functions pass their arguments and results alike.
template <class Result, class... Arguments, class RealResult, class... RealArguments>
void Bind(Result (*&ours)(Arguments...), RealResult (*real)(RealArguments...)) {
  static_assert(sizeof(Result) == sizeof(RealResult) && ((sizeof(Arguments) == sizeof(RealArguments)) && ...));
  static_assert(((std::is_pointer_v<Arguments> == std::is_pointer_v<RealArguments>) && ...));
  ours = reinterpret_cast<Result (*)(Arguments...)>(real);
}

}  // namespace

int main() {
  Api api;
#define MYDEV_BIND(name, ...) Bind(api.name, &cublasLt##name);
  MYDEV_FOR_EACH_BLAS_FUNCTION(MYDEV_BIND)
  Description description = nullptr;
  Layout layout = nullptr;
  Preference preference = nullptr;
  api.MatmulDescCreate(&description, Compute::kFloat32, DataType::kFloat32);
  api.MatrixLayoutCreate(&layout, DataType::kFloat16, 4, 4, 4);
  api.MatmulPreferenceCreate(&preference);

  int failures = 0;
  const auto check = [&]<class Owner, class Value>(Owner owner, Attribute<Owner, Value> attribute, int id, int value) {
    if (attribute.id == id && api.Set(owner, attribute, static_cast<Value>(value)) == Result::kSuccess) return;
    std::fprintf(stderr, "Attribute %d, which should be %d, is misnumbered or refused.\n", attribute.id, id);
    ++failures;
  };
  check(description, kOperationOnA, CUBLASLT_MATMUL_DESC_TRANSA, 1);
  check(description, kOperationOnB, CUBLASLT_MATMUL_DESC_TRANSB, 1);
  check(description, kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 4);
  check(description, kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 16);
  check(layout, kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
  check(layout, kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  check(preference, kMostWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1 << 20);
  check(preference, kAllowedReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 2);
  check(preference, kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16);
  check(preference, kAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16);
  check(preference, kAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 16);
  check(preference, kAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16);
  // Shows that the library does look at sizes.
  const Attribute<Layout, int64_t> too_wide{kBatchCount.id};
  return failures + (api.Set(layout, too_wide, 2) == Result::kSuccess);
}
