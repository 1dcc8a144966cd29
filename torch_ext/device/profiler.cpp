// Hands our kernels and copies to Kineto, the collector behind torch.profiler.
#define FMT_HEADER_ONLY

#include <c10/util/Exception.h>
#include <kineto/libkineto.h>
#include <kineto/output_base.h>

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "csrc/runtime/activity.h"
#include "csrc/runtime/device_mapper.h"
#include "torch_ext/device/registration.h"

namespace torch_mydev {
namespace {

using libkineto::ActivityType;

class Session final : public libkineto::IActivityProfilerSession {
 public:
  void start() override { mydev::StartRecordingActivities(); }

  void stop() override {
    absl::StatusOr<std::vector<mydev::Activity>> recorded = mydev::StopRecordingActivities();
    if (recorded.ok()) {
      activities_ = *std::move(recorded);
    } else {
      TORCH_WARN("The profile lacks mydev's kernels and copies: ", std::string(recorded.status().message()));
    }
  }

  void pushCorrelationId(uint64_t id) override { mydev::PushActivityCause(id); }
  void popCorrelationId() override { mydev::PopActivityCause(); }

  void processTrace(libkineto::ActivityLogger& logger) override {
    processTrace(logger, [](int32_t) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback find_op, int64_t,
                    int64_t) override {
    for (const mydev::Activity& activity : activities_) {
      const bool is_kernel = activity.kind == mydev::ActivityKind::kKernel;
      buffer_->emplace_activity(buffer_->span, is_kernel ? ActivityType::CONCURRENT_KERNEL : ActivityType::GPU_MEMCPY,
                                activity.name);
      libkineto::GenericTraceActivity& entry = *buffer_->activities.back();
      entry.startTime = activity.start_ns;
      entry.endTime = activity.end_ns;
      entry.device = activity.stream.device;
      entry.resource = static_cast<int32_t>(activity.stream.id);
      entry.linked = find_op(static_cast<int32_t>(activity.cause));
      entry.log(logger);
    }
  }

  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(buffer_); }

 private:
  std::vector<mydev::Activity> activities_;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ = std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return types_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(const std::set<ActivityType>& wanted,
                                                                 const libkineto::Config&) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t, int64_t, const std::set<ActivityType>& wanted,
                                                                 const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = mydev::kDeviceType;
  std::set<ActivityType> types_ = {ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY};
};

}  // namespace

void RegisterProfiler() {
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
}

}  // namespace torch_mydev
