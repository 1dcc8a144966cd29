#include "csrc/cuda/libraries/blas.h"

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/libraries/blas_library.h"
#include "csrc/runtime/activity.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/warning.h"

#define MYDEV_BLAS_CALL(function, ...) MYDEV_RETURN_IF_ERROR(BlasStatus(Lt().function(__VA_ARGS__), #function))

namespace mydev::cuda {
namespace {

constexpr size_t kMostBlasPlans = 4096;  // For each device.
constexpr int64_t kWorkspaceAlignment = 256;

const lt::Api& Lt() { return *GetBlas(); }

bool Declines(lt::Result result) { return result == lt::Result::kNotSupported || result == lt::Result::kArchMismatch; }

absl::Status BlasStatus(lt::Result result, std::string_view function) {
  MYDEV_REQUIRE(result == lt::Result::kSuccess, kInternal, "cuBLASLt's ", function, " failed with ",
                Lt().GetStatusName(result), ". Set MYDEV_BLAS=own to multiply without cuBLASLt.");
  return absl::OkStatus();
}

// What NVIDIA recommends for each generation.
uint64_t MostWorkspaceBytes(int device) { return (GetEngine().properties(device).architecture() >= 90 ? 32 : 4) << 20; }

}  // namespace

class BlasPlan {
 public:
  explicit BlasPlan(lt::Handle handle) : handle_(handle) {}
  BlasPlan(const BlasPlan&) = delete;
  BlasPlan& operator=(const BlasPlan&) = delete;
  // Descriptions are host memory, which queued work does not read.
  ~BlasPlan() {
    if (description_) Lt().MatmulDescDestroy(description_);
    for (lt::Layout layout : {a_, b_, d_}) {
      if (layout) Lt().MatrixLayoutDestroy(layout);
    }
  }

  // Returns whether the library has an algorithm.
  absl::StatusOr<bool> Prepare(const BlasProblem& problem, int device) {
    const bool doubles = problem.compute == lt::Compute::kFloat64;
    MYDEV_BLAS_CALL(MatmulDescCreate, &description_, problem.compute,
                    doubles ? lt::DataType::kFloat64 : lt::DataType::kFloat32);
    MYDEV_BLAS_CALL(Set, description_, lt::kOperationOnA, problem.a.operation);
    MYDEV_BLAS_CALL(Set, description_, lt::kOperationOnB, problem.b.operation);
    MYDEV_BLAS_CALL(Set, description_, lt::kEpilogue, problem.epilogue);
    // The heuristic reads only this pointer's alignment, which must be the least that any later call has.
    if (problem.epilogue == lt::Epilogue::kBias) {
      MYDEV_BLAS_CALL(Set, description_, lt::kBiasPointer, kBlasAlignment);
    }
    MYDEV_RETURN_IF_ERROR(Describe(a_, problem.a, problem.operand_type, problem.batches));
    MYDEV_RETURN_IF_ERROR(Describe(b_, problem.b, problem.operand_type, problem.batches));
    MYDEV_RETURN_IF_ERROR(Describe(d_, problem.d, problem.result_type, problem.batches));
    return ChooseAlgorithm(problem, device);
  }

  absl::StatusOr<bool> Run(const BlasOperands& operands, Stream stream) {
    // A workspace for each call keeps streams apart, and a graph gets one from its own pool.
    const size_t workspace_bytes = choice_.workspace_bytes;
    MYDEV_ASSIGN_OR_RETURN(const BufferPtr room,
                           AllocateBuffer(workspace_bytes > 0 ? workspace_bytes + kWorkspaceAlignment : 0, stream));
    char* workspace = static_cast<char*>(room->data());
    workspace += -reinterpret_cast<uintptr_t>(workspace) % kWorkspaceAlignment;

    const ActivityScope activity(ActivityKind::kKernel, "cublasLtMatmul", stream);
    const ContextScope context(stream.device);
    MYDEV_RETURN_IF_ERROR(context.status());
    const std::lock_guard lock(mutex_);
    if (operands.bias) MYDEV_BLAS_CALL(Set, description_, lt::kBiasPointer, DevicePointer(operands.bias));
    const lt::Result result =
        Lt().Matmul(handle_, description_, &operands.alpha, operands.a, a_, operands.b, b_, &operands.beta, operands.d,
                    d_, operands.d, d_, &choice_.algorithm, workspace, workspace_bytes, stream.native);
    if (result == lt::Result::kSuccess) return true;
    // Our kernels serve every product, and will report it if the device itself has failed.
    if (static std::atomic<bool> warned = false; !Declines(result) && !warned.exchange(true)) {
      Warn(Cat("cuBLASLt's Matmul failed with ", Lt().GetStatusName(result),
               ", so mydev's own kernels run such products. They may be slower."));
    }
    return false;
  }

 private:
  static absl::Status Describe(lt::Layout& layout, const BlasMatrix& matrix, lt::DataType type, int64_t batches) {
    MYDEV_BLAS_CALL(MatrixLayoutCreate, &layout, type, matrix.rows, matrix.columns, matrix.leading);
    MYDEV_BLAS_CALL(Set, layout, lt::kBatchCount, static_cast<int32_t>(batches));
    MYDEV_BLAS_CALL(Set, layout, lt::kBatchStride, matrix.batch_stride);
    return absl::OkStatus();
  }

  // The heuristic's first choice, never the fastest of a trial: the same problem then always rounds the same way.
  absl::StatusOr<bool> ChooseAlgorithm(const BlasProblem& problem, int device) {
    lt::Preference preference = nullptr;
    MYDEV_BLAS_CALL(MatmulPreferenceCreate, &preference);
    const absl::Cleanup destroy = [&] { Lt().MatmulPreferenceDestroy(preference); };
    MYDEV_BLAS_CALL(Set, preference, lt::kMostWorkspaceBytes, MostWorkspaceBytes(device));
    // The other ways to split the depth round partial sums to the result's type.
    MYDEV_BLAS_CALL(Set, preference, lt::kAllowedReductions, lt::Reductions::kInComputeType);
    MYDEV_BLAS_CALL(Set, preference, lt::kAlignmentOfA, problem.a.alignment);
    MYDEV_BLAS_CALL(Set, preference, lt::kAlignmentOfB, problem.b.alignment);
    MYDEV_BLAS_CALL(Set, preference, lt::kAlignmentOfC, problem.d.alignment);
    MYDEV_BLAS_CALL(Set, preference, lt::kAlignmentOfD, problem.d.alignment);
    int found = 0;
    // It refuses some combinations as invalid and others as unsupported. Our kernels serve them all.
    return Lt().MatmulAlgoGetHeuristic(handle_, description_, a_, b_, d_, d_, preference, 1, &choice_, &found) ==
               lt::Result::kSuccess &&
           found > 0 && choice_.state == lt::Result::kSuccess;
  }

  lt::Handle handle_;
  std::mutex mutex_;  // The description holds the bias of the call under way.
  lt::Description description_ = nullptr;
  lt::Layout a_ = nullptr;
  lt::Layout b_ = nullptr;
  lt::Layout d_ = nullptr;
  lt::Suggestion choice_{};
};

namespace {

struct DeviceBlas {
  std::mutex mutex;
  std::optional<lt::Result> start;
  lt::Handle handle = nullptr;
  absl::flat_hash_map<std::string, std::shared_ptr<BlasPlan>> plans;
};

absl::Status StartBlas(DeviceBlas& blas, int device) {
  lt::Result result = Lt().Create(&blas.handle);
  if (result == lt::Result::kAllocFailed && !IsAnyStreamCapturing()) {
    // Our cache may hold the memory that it needs.
    MYDEV_RETURN_IF_ERROR(AllocatorOf(device).EmptyCache());
    result = Lt().Create(&blas.handle);
  }
  blas.start = result;
  if (result == lt::Result::kSuccess || GetBlas()->demanded) return BlasStatus(result, "Create");
  GetBlas()->Report(Cat(", not used: it failed with ", Lt().GetStatusName(result)));
  Warn(Cat("cuBLASLt did not start on mydev:", device, " (", Lt().GetStatusName(result),
           "), so mydev's own kernels run its products. They may be slower. MYDEV_BLAS=cublaslt makes this an error."));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<BlasPlan>> FindBlasPlan(const BlasProblem& problem, Stream stream) {
  static_assert(std::has_unique_object_representations_v<BlasProblem>);
  static auto& devices = *new std::array<DeviceBlas, kMaxDevices>;
  if (!GetBlas()) return nullptr;
  const ContextScope context(stream.device);
  MYDEV_RETURN_IF_ERROR(context.status());
  DeviceBlas& blas = devices[stream.device];
  const std::lock_guard lock(blas.mutex);

  if (!blas.start || (blas.start != lt::Result::kSuccess && GetBlas()->demanded)) {
    // The library's start-up may do things that would break a capture.
    MYDEV_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    if (capturing) return nullptr;
    MYDEV_RETURN_IF_ERROR(StartBlas(blas, stream.device));
  }
  if (blas.start != lt::Result::kSuccess) return nullptr;

  const absl::string_view key(reinterpret_cast<const char*>(&problem), sizeof problem);
  if (const auto known = blas.plans.find(key); known != blas.plans.end()) return known->second;
  auto plan = std::make_shared<BlasPlan>(blas.handle);
  MYDEV_ASSIGN_OR_RETURN(const bool has_algorithm, plan->Prepare(problem, stream.device));
  if (blas.plans.size() == kMostBlasPlans) blas.plans.clear();
  return blas.plans[key] = has_algorithm ? std::move(plan) : nullptr;
}

absl::StatusOr<bool> RunBlasPlan(BlasPlan& plan, const BlasOperands& operands, Stream stream) {
  return plan.Run(operands, stream);
}

}  // namespace mydev::cuda
