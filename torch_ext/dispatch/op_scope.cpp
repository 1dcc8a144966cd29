#include "torch_ext/dispatch/op_scope.h"

#include <algorithm>
#include <utility>

#include "csrc/runtime/activity.h"
#include "csrc/runtime/capture.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/boxed.h"
#include "torch_ext/device/startup.h"

namespace torch_mydev {
namespace {

struct CpuArgument {
  std::string_view op_part;
  std::string_view argument;
};

// Besides 0-dim inputs, these are the tensors that CUDA's ops take on the CPU.
constexpr CpuArgument kCpuArguments[] = {
    {"index", "indices"},
    {"index_fill", "index"},
    {"bernoulli", "p"},
    {"_make_per_channel", "scale"},
    {"_make_per_channel", "zero_point"},
    {"ctc_loss", "targets"},
    {"ctc_loss", "input_lengths"},
    {"ctc_loss", "target_lengths"},
    {"_foreach_", "scalars"},
    {"nested", "cpu_nested_shape_example"},
    {"nested", "nested_size"},
    {"nested", "nested_strides"},
    {"nested", "offsets"},
    {"attention", "philox_seed"},
    {"attention", "philox_offset"},
};

thread_local OpScope* innermost = nullptr;

}  // namespace

OpFacts::OpFacts(const c10::OperatorHandle& op) : op(op), name(op.operator_name().name) {
  name.remove_prefix(name.find("::") + 2);
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t i = 0; i < std::min<size_t>(arguments.size(), 64); ++i) {
    const std::string& argument = arguments[i].name();
    const c10::AliasInfo* alias = arguments[i].alias_info();
    // The schemas of batch norm hide that training updates the running statistics.
    if ((alias && alias->isWrite()) || (argument.starts_with("running_") && !name.ends_with("backward"))) {
      written |= uint64_t{1} << i;
    }
    if (std::ranges::any_of(kCpuArguments, [&](const CpuArgument& allowed) {
          return allowed.argument == argument && name.find(allowed.op_part) != std::string_view::npos;
        })) {
      may_be_on_cpu |= uint64_t{1} << i;
    }
  }
}

OpScope::OpScope(const OpFacts& facts, c10::ArrayRef<c10::IValue> arguments) : facts_(facts), name_(facts.name) {
  for (const c10::IValue& value : arguments) {
    if (value.isTensor()) {
      See(value.toTensor());
    } else if (value.isDevice()) {
      See(std::optional(value.toDevice()));
    } else if (value.isList()) {
      for (const c10::IValue& element : value.toListRef()) {
        if (element.isTensor()) See(element.toTensor());
      }
    }
    ++argument_;
  }
  Enter();
}

OpScope::~OpScope() {
  innermost = outer_;
  if (outer_) outer_->outputs_.append(outputs_);
}

void OpScope::NoteOutput(const at::Tensor& tensor) {
  if (innermost) innermost->outputs_.push_back({tensor.storage().unsafeGetStorageImpl(), mydev::WorkQueuedByThread()});
}

bool OpScope::HasBegunToWrite(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() &&
         std::ranges::any_of(innermost->outputs_, [&](const Output& output) {
           return output.storage == tensor.storage().unsafeGetStorageImpl() &&
                  output.work_before < mydev::WorkQueuedByThread();
         });
}

void OpScope::See(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  const c10::Device device = tensor.device();
  const bool written = facts_.writes(argument_);
  if (device.is_privateuseone()) {
    Check(bridge::CheckWithinStorage(tensor));
    // A graph keeps the address, so it must be the tensor's own for good.
    if (written || mydev::IsAnyStreamCapturing()) Materialize(tensor);
    if (!first_) first_ = {argument_, device};
    if (first_->device == device) return;
  } else if (device.is_cpu() && ((tensor.dim() == 0 && !written) || (facts_.may_be_on_cpu >> argument_ & 1) != 0)) {
    return;
  }
  if (!stray_) stray_ = {argument_, device};
}

void OpScope::See(const std::optional<at::Tensor>& tensor) {
  if (tensor) See(*tensor);
}

void OpScope::See(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) See(tensor);
}

void OpScope::See(const at::ITensorListRef& tensors) {
  for (const at::Tensor& tensor : tensors) See(tensor);
}

void OpScope::See(const c10::List<std::optional<at::Tensor>>& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) See(tensors.get(i));
}

void OpScope::See(const std::optional<c10::Device>& device) {
  if (device && device->is_privateuseone()) device_ = *device;
}

void OpScope::Enter() {
  if (first_ && stray_) [[unlikely]] {
    const std::vector<c10::Argument>& arguments = facts_.op.schema().arguments();
    const std::string& name = arguments[stray_->argument].name();
    const std::string expected = first_->device.str();
    const std::string other =
        stray_->argument == first_->argument ? "another" : mydev::Cat("'", arguments[first_->argument].name(), "'");
    Throw(MYDEV_ERROR(kInvalidArgument, "Expected all tensors to be on the same device, but ",
                      stray_->argument == first_->argument ? "one of '" : "'", name, "' is on ", stray_->device.str(),
                      " and ", other, " on ", expected, ". Move it with .to(\"", expected, "\")."));
  }
  if (first_) {
    device_ = first_->device;
  } else {
    // Only a generator of ours brings such an op here.
    if (stray_ && std::ranges::any_of(facts_.op.schema().arguments(), IsGenerator)) [[unlikely]] {
      Throw(MYDEV_ERROR(kInvalidArgument, "Expected a '", c10::DeviceTypeName(stray_->device.type(), true),
                        "' device type for generator but found 'mydev'. Make the generator on the tensor's device."));
    }
    EnsureStarted();
    device_ = bridge::ToAtenDevice(*bridge::GetDevice(device_));
  }
  guard_.reset_device(device_);
  outer_ = std::exchange(innermost, this);
}

}  // namespace torch_mydev
