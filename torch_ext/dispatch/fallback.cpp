#include "torch_ext/dispatch/fallback.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <numeric>
#include <vector>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/synchronize.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/layout.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/bridge/transfer.h"
#include "torch_ext/device/boxed.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/host_capture.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/dispatch/fallback_log.h"

namespace torch_mydev {
namespace {

constexpr c10::DispatchKeySet kLayoutKeys{c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr,
                                          c10::DispatchKey::NestedTensor, c10::DispatchKey::Quantized};

// The written operands of one call, each beside the CPU tensor that stands in for it.
struct Written {
  c10::SmallVector<at::Tensor, 2> originals;
  c10::SmallVector<at::Tensor, 2> stand_ins;
};

template <class Crossing>
void Cross(Crossing& crossing, const OpFacts& facts, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = facts.op.schema();
  const size_t first = stack.size() - schema.arguments().size();
  Written written;
  host::Twins<at::Tensor> twins;
  c10::SmallVector<c10::TensorImpl*, 8> wanting_gradients;
  c10::DispatchKeySet keys(c10::DispatchKey::CPU);
  // From the last, so that out= arguments are known by the time the same tensor turns up as an input.
  for (size_t i = stack.size() - first; i-- > 0;) {
    c10::IValue& value = stack[first + i];
    if (value.isDevice() && value.toDevice().is_privateuseone()) {
      value = c10::Device(c10::kCPU);
    } else if ((value.isNone() || value.isGenerator()) && IsGenerator(schema.arguments()[i])) {
      value = DeriveCpuGenerator(value.toOptional<at::Generator>());
    }
    ConvertTensors(value, [&](at::Tensor tensor) {
      if (!bridge::IsMydevTensor(tensor)) return tensor;
      // An operand that is also written must stay one tensor: in-place ops allow that, but not other overlaps.
      if (const at::Tensor* stand_in = twins.Find(tensor.unsafeGetTensorImpl())) return *stand_in;
      at::Tensor stand_in = crossing.ToCpu(tensor);
      keys = keys | (stand_in.key_set() & kLayoutKeys);
      if (tensor.requires_grad()) wanting_gradients.push_back(stand_in.unsafeGetTensorImpl());
      if (facts.writes(i)) {
        twins.Add(tensor, stand_in);
        written.originals.push_back(std::move(tensor));
        written.stand_ins.push_back(stand_in);
      }
      return stand_in;
    });
  }

  // Some sparse kernels save what their backward needs only if an operand asks for gradients.
  if (keys.has_any(kLayoutKeys)) {
    for (c10::TensorImpl* stand_in : wanting_gradients) stand_in->set_requires_grad(true);
  }
  facts.op.redispatchBoxed(keys, &stack);

  crossing.WriteBack(written);
  for (size_t i = first; i < stack.size(); ++i) {
    ConvertTensors(stack[i], [&](at::Tensor result) {
      if (const at::Tensor* original = twins.Find(result.unsafeGetTensorImpl())) return *original;
      return crossing.FromCpu(std::move(result));
    });
  }
}

// Sparse, nested and quantized tensors are made of several, which an op may replace, so they cross as copies.
struct ByAlias {
  host::AliasScope scope;

  at::Tensor ToCpu(const at::Tensor& tensor) { return IsDense(tensor) ? scope.Alias(tensor) : tensor.cpu(); }
  at::Tensor FromCpu(at::Tensor result) { return scope.Adopt(std::move(result)); }
  void WriteBack(const Written& written) {
    for (size_t i = 0; i < written.originals.size(); ++i) {
      if (IsDense(written.originals[i])) {
        scope.WriteBack(written.originals[i], written.stand_ins[i]);
      } else {
        Check(bridge::UpdateTensors(written.originals, written.stand_ins, {i}));
      }
    }
  }
};

struct ByCopy {
  int device;

  static at::Tensor ToCpu(const at::Tensor& tensor) { return tensor.cpu(); }
  at::Tensor FromCpu(at::Tensor result) const {
    return result.defined() ? result.to(bridge::ToAtenDevice(device)) : std::move(result);
  }
  static void WriteBack(const Written& written) {
    std::vector<size_t> all(written.originals.size());
    std::iota(all.begin(), all.end(), 0);
    Check(bridge::UpdateTensors(written.originals, written.stand_ins, all));
  }
};

// On a GPU. The two exceptions wait only for some arguments, and a false alarm is worse than a miss.
bool AlwaysWaits(const OpFacts& facts) {
  return (facts.op.hasTag(at::Tag::data_dependent_output) || facts.op.hasTag(at::Tag::dynamic_output_shape)) &&
         facts.name != "index" && facts.name != "repeat_interleave";
}

void RunOnCpu(const OpFacts& facts, std::string_view reason, torch::jit::Stack& stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(facts.op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) ||
                                  !facts.op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) ||
                                  facts.op.operator_name().getNamespace() == "aten",
                              facts.op.operator_name().name,
                              "(): its library needs compiled CUDA code of its own, which mydev cannot run. Choose "
                              "the library's plain PyTorch implementation, or register a kernel for 'mydev' or 'cpu'.");
  const int device = mydev::CurrentDevice();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (mydev::GetEngine().traits().host_memory) {
    if (HostGraph* graph = Graph::CapturingOnHost(device)) return RecordOp(*graph, facts.op, stack);
    if (AlwaysWaits(facts)) Check(mydev::AnnounceSynchronize(mydev::CurrentStream(device), "read a value back"));
    ByAlias crossing{host::AliasScope(device)};
    Cross(crossing, facts, stack);
    return;
  }
  CheckFallbackAllowed(facts, reason);
  ByCopy crossing{device};
  Cross(crossing, facts, stack);
  RecordFallback(facts, reason);
}

}  // namespace

void FallBack(const OpFacts& facts, torch::jit::Stack& stack) { RunOnCpu(facts, "", stack); }

void FallBackAfter(const Unsupported& reason, const OpFacts& facts, torch::jit::Stack& stack) {
  const std::vector<c10::Argument>& arguments = facts.op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_out()) continue;
    ForEachTensor(facts.ArgumentsOn(stack)[i], [&](const at::Tensor& tensor) {
      TORCH_CHECK_NOT_IMPLEMENTED(!OpScope::HasBegunToWrite(tensor), reason.msg(),
                                  " (The CPU cannot take over, since '", arguments[i].name(),
                                  "' is already partly written.)");
    });
  }
  RunOnCpu(facts, reason.msg(), stack);
}

}  // namespace torch_mydev
