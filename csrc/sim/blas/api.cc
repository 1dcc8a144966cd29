// libmydev_sim_blas.so: the cuBLASLt calls that a plain product needs, checked against the documented rules. Where the
// real library is free to choose, this one makes the choice that shows a caller's mistake.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "csrc/sim/blas/objects.h"

namespace mydev::sim::blas {
namespace {

// From this depth on, the algorithm asks for a workspace, as a split of the depth would.
constexpr uint64_t kSplitDepth = 128;
constexpr uint64_t kWorkspaceBytes = 4096;

struct Handle {
  CUcontext context;
};

// It needs all the alignment that it was promised.
struct Algorithm {
  std::array<uint32_t, 4> alignments;
  uint64_t bias_alignment;
  uint64_t workspace_bytes;
  std::array<uint64_t, 4> unused;
};

struct HeuristicResult {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status state;
  float waves;
  std::array<int32_t, 4> reserved;
};

std::atomic<int64_t> heuristic_calls = 0;
std::atomic<int64_t> matmul_calls = 0;
std::atomic<int64_t> live_objects = 0;

Status Refuse(const char* rule, Status status = kInvalidValue) {
  std::fprintf(stderr, "The cuBLASLt stand-in refuses a call: %s\n", rule);
  return status;
}

template <class T>
Status Store(T& attribute, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof(T)) return Refuse("an attribute has the wrong size");
  std::memcpy(&attribute, value, bytes);
  return kSuccess;
}

template <class T>
Status Make(T** result, T object) {
  *result = new T(object);
  ++live_objects;
  return kSuccess;
}

template <class T>
Status Drop(T* object) {
  live_objects -= object != nullptr;
  delete object;
  return kSuccess;
}

bool IsDocumented(const Description& description, const Layouts& layouts) {
  const Type in = layouts[0]->type;
  const Type out = layouts[3]->type;
  if (layouts[1]->type != in || layouts[2]->type != out) return false;
  if (description.compute == kCompute64) return description.scale == kF64 && in == kF64 && out == kF64;
  if (description.compute == kComputeTf32) return description.scale == kF32 && in == kF32 && out == kF32;
  return description.compute == kCompute32 && description.scale == kF32 && in != kF64 && (out == in || out == kF32);
}

Status CheckProblem(const Handle* handle, const Description& description, const Layouts& layouts) {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  if (handle == nullptr || handle->context != context) return Refuse("the handle is not of the current device");
  const auto [a, b, c, d] = layouts;
  for (const Layout* layout : layouts) {
    if (layout->rows == 0 || layout->columns == 0) return Refuse("a matrix is empty");
    if (layout->leading < static_cast<int64_t>(layout->rows)) return Refuse("a leading dimension is under the rows");
    if (layout->batches < 1 || layout->batches != d->batches) return Refuse("the batch counts differ");
  }
  const auto extents = [](const Layout& layout, int32_t transposed) {
    return transposed != 0 ? std::pair(layout.columns, layout.rows) : std::pair(layout.rows, layout.columns);
  };
  const auto [m, k] = extents(*a, description.transposes_a);
  if (extents(*b, description.transposes_b) != std::pair(k, d->columns) || m != d->rows ||
      extents(*c, 0) != extents(*d, 0))
    return Refuse("the shapes do not fit");
  if (d->batches > 1 && d->batch_stride == 0) return Refuse("the batches of D overlap");
  if (!IsDocumented(description, layouts)) return Refuse("these types do not go together");
  const uint32_t epilogue = description.epilogue;
  if (epilogue != kDefaultEpilogue && epilogue != kBiasEpilogue)
    return Refuse("the epilogue is not one that we simulate");
  if (epilogue == kBiasEpilogue && description.bias == 0) return Refuse("the epilogue has no bias pointer");
  return kSuccess;
}

int MajorOfCurrentDevice() {
  CUdevice device = 0;
  int major = 0;
  cuCtxGetDevice(&device);
  cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  return major;
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

size_t cublasLtGetVersion() { return 130000; }

const char* cublasLtGetStatusName(Status status) {
  return status == kSuccess          ? "CUBLAS_STATUS_SUCCESS"
         : status == kNotInitialized ? "CUBLAS_STATUS_NOT_INITIALIZED"
         : status == kInvalidValue   ? "CUBLAS_STATUS_INVALID_VALUE"
         : status == kNotSupported   ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                     : "CUBLAS_STATUS_EXECUTION_FAILED";
}

// It waits for the device, which no capture survives.
Status cublasLtCreate(void** handle) {
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || cuCtxSynchronize() != CUDA_SUCCESS) return kNotInitialized;
  *handle = new Handle{context};
  return kSuccess;
}

Status cublasLtMatmulDescCreate(Description** result, ComputeType compute, Type scale) {
  return Make(result, {compute, scale});
}

Status cublasLtMatrixLayoutCreate(Layout** result, Type type, uint64_t rows, uint64_t columns, int64_t leading) {
  return Make(result, {type, rows, columns, leading});
}

Status cublasLtMatmulPreferenceCreate(Preference** result) { return Make(result, {}); }
Status cublasLtMatmulDescDestroy(Description* description) { return Drop(description); }
Status cublasLtMatrixLayoutDestroy(Layout* layout) { return Drop(layout); }
Status cublasLtMatmulPreferenceDestroy(Preference* preference) { return Drop(preference); }

Status cublasLtMatmulDescSetAttribute(Description* description, int attribute, const void* value, size_t bytes) {
  if (attribute == 3) return Store(description->transposes_a, value, bytes);
  if (attribute == 4) return Store(description->transposes_b, value, bytes);
  if (attribute == 7) return Store(description->epilogue, value, bytes);
  return attribute == 8 ? Store(description->bias, value, bytes) : Refuse("it lacks this attribute of a product");
}

Status cublasLtMatrixLayoutSetAttribute(Layout* layout, int attribute, const void* value, size_t bytes) {
  if (attribute == 5) return Store(layout->batches, value, bytes);
  return attribute == 6 ? Store(layout->batch_stride, value, bytes) : Refuse("it lacks this attribute of a layout");
}

Status cublasLtMatmulPreferenceSetAttribute(Preference* preference, int attribute, const void* value, size_t bytes) {
  if (attribute == 1) return Store(preference->workspace_bytes, value, bytes);
  if (attribute == 3) return Store(preference->reductions, value, bytes);
  if (attribute >= 5 && attribute <= 8) return Store(preference->alignments[attribute - 5], value, bytes);
  return Refuse("it lacks this attribute of a preference");
}

Status cublasLtMatmulAlgoGetHeuristic(void* handle, const Description* description, const Layout* a, const Layout* b,
                                      const Layout* c, const Layout* d, const Preference* preference, int wanted,
                                      void* results, int* found) {
  ++heuristic_calls;
  *found = 0;
  if (wanted <= 0) return Refuse("no algorithm is asked for");
  if (const Status status = CheckProblem(static_cast<Handle*>(handle), *description, {a, b, c, d})) return status;
  if ((a->type == kBf16 || description->compute == kComputeTf32) && MajorOfCurrentDevice() < 8) return kNotSupported;
  // A caller must be ready for either way of saying no.
  if (std::ranges::min(preference->alignments) < 4) return a->type == kF16 ? kNotSupported : kSuccess;
  const uint64_t depth = description->transposes_a != 0 ? a->rows : a->columns;
  const uint64_t workspace = depth >= kSplitDepth ? std::min(kWorkspaceBytes, preference->workspace_bytes) : 0;
  const uint64_t bias_bits = description->bias | 256;
  *static_cast<HeuristicResult*>(results) = {
      {preference->alignments, bias_bits & -bias_bits, workspace, {}}, workspace, kSuccess, 1, {}};
  *found = 1;
  return kSuccess;
}

Status cublasLtMatmul(void* handle, const Description* description, const void* alpha, uint64_t a,
                      const Layout* a_layout, uint64_t b, const Layout* b_layout, const void* beta, uint64_t c,
                      const Layout* c_layout, uint64_t d, const Layout* d_layout, const void* chosen,
                      uint64_t workspace, size_t workspace_bytes, CUstream stream) {
  const auto factor = [&](const void* value) {
    return description->scale == kF64 ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
  };
  const Product product = {
      *description, {a_layout, b_layout, c_layout, d_layout}, {a, b, c, d}, factor(alpha), factor(beta)};
  if (const Status status = CheckProblem(static_cast<Handle*>(handle), *description, product.layouts)) return status;
  if (chosen == nullptr) return Refuse("it needs an algorithm from the heuristic");
  const auto& algorithm = *static_cast<const Algorithm*>(chosen);
  for (size_t i = 0; i < product.addresses.size(); ++i) {
    const uint64_t batch_step = product.layouts[i]->batch_stride * BytesOf(product.layouts[i]->type);
    if ((product.addresses[i] | batch_step) % algorithm.alignments[i] != 0)
      return Refuse("a matrix is less aligned than the preference promised");
  }
  if (description->bias % algorithm.bias_alignment != 0)
    return Refuse("the bias is less aligned than at the heuristic");
  if (workspace_bytes < algorithm.workspace_bytes) return Refuse("the workspace is too small");
  if (workspace % 256 != 0) return Refuse("the workspace is not aligned to 256 bytes");
  ++matmul_calls;
  if (workspace_bytes > 0 && cuMemsetD8Async(workspace, 0xff, workspace_bytes, stream) != CUDA_SUCCESS)
    return kExecutionFailed;
  return Launch(product, stream) == CUDA_SUCCESS ? kSuccess : kExecutionFailed;
}

// Running totals for tests: calls of the heuristic, products, and the descriptions that have not been destroyed.
void mydevSimBlasCounters(int64_t* totals) {
  totals[0] = heuristic_calls;
  totals[1] = matmul_calls;
  totals[2] = live_objects;
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim::blas
