#include "torch_ext/distributed/process_group.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "csrc/cuda/libraries/nccl_library.h"
#include "csrc/runtime/runtime.h"
#include "csrc/startup.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/distributed/transports.h"

namespace torch_mydev::distributed {
namespace {

using c10d::OpType;
using Handle = c10::intrusive_ptr<c10d::Work>;
using Tensors = std::vector<at::Tensor>;
using Timeout = std::chrono::milliseconds;

template <class T>
const T& Only(const std::vector<T>& items) {
  TORCH_CHECK_VALUE(items.size() == 1, "A rank has one device, so a collective takes one tensor or list, not ",
                    items.size(), ". Start a process for each device.");
  return items[0];
}

at::TensorList OnlyIfAny(const std::vector<Tensors>& lists) { return lists.empty() ? at::TensorList() : Only(lists); }

size_t CountPairs(size_t outputs, size_t inputs) {
  TORCH_CHECK_VALUE(outputs == inputs, "There are ", outputs, " outputs for ", inputs, " inputs. Pass one for each.");
  return inputs;
}

// PyTorch 2.14 renames the `_base` and `_tensor_coalesced` methods, and still calls these names.
class ProcessGroup final : public c10d::Backend {
 public:
  ProcessGroup(c10::intrusive_ptr<c10d::Backend> gloo, c10::intrusive_ptr<c10d::Store> store, Timeout timeout,
               bool use_nccl)
      : c10d::Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        timeout_(timeout),
        over_gloo_(NewGlooTransport(gloo_)),
        over_nccl_(use_nccl ? NewNcclTransport(std::move(store), rank_, size_) : nullptr) {}

  const std::string getBackendName() const override { return over_nccl_ ? "mydev-nccl" : "mydev-gloo"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return gloo_->getBackendOptions(); }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return sequence_number_; }
  void setTimeout(Timeout timeout) override {
    gloo_->setTimeout(timeout);
    timeout_ = timeout;
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return Run("broadcast", OpType::BROADCAST, options.timeout,
               [&](Planner& plan) { plan.Broadcast(Only(tensors), options.rootRank); });
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return Run("reduce", OpType::REDUCE, options.timeout,
               [&](Planner& plan) { plan.Reduce(Only(tensors), options.reduceOp, options.rootRank); });
  }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (Only(tensors).is_sparse()) return AllReduceSparse(tensors[0], options);
    return Run("all_reduce", OpType::ALLREDUCE, options.timeout,
               [&](Planner& plan) { plan.AllReduce(tensors[0], options.reduceOp); });
  }

  Handle allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return Run("all_reduce_coalesced", OpType::ALLREDUCE_COALESCED, options.timeout, [&](Planner& plan) {
      for (const at::Tensor& tensor : tensors) plan.AllReduce(tensor, options.reduceOp);
    });
  }

  Handle allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return Run("all_gather", OpType::ALLGATHER, options.timeout,
               [&](Planner& plan) { plan.AllGather(Only(outputs), Only(inputs)); });
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return Run("all_gather_into_tensor", OpType::_ALLGATHER_BASE, options.timeout,
               [&](Planner& plan) { plan.AllGather(output, input); });
  }

  Handle allgather_coalesced(std::vector<Tensors>& outputs_by_rank, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override {
    return Run("all_gather_coalesced", OpType::ALLGATHER_COALESCED, options.timeout, [&](Planner& plan) {
      for (const Tensors& outputs : outputs_by_rank) CountPairs(outputs.size(), inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        Tensors column;
        for (const Tensors& outputs : outputs_by_rank) column.push_back(outputs[i]);
        plan.AllGather(column, inputs[i]);
      }
    });
  }

  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    return Run("all_gather_into_tensor", OpType::COALESCED, options.timeout, [&](Planner& plan) {
      for (size_t i = 0; i < CountPairs(outputs.size(), inputs.size()); ++i) plan.AllGather(outputs[i], inputs[i]);
    });
  }

  Handle reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    return Run("reduce_scatter", OpType::REDUCE_SCATTER, options.timeout,
               [&](Planner& plan) { plan.ReduceScatter(Only(outputs), Only(inputs), options.reduceOp); });
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    return Run("reduce_scatter_tensor", OpType::_REDUCE_SCATTER_BASE, options.timeout,
               [&](Planner& plan) { plan.ReduceScatter(output, input, options.reduceOp); });
  }

  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    return Run("reduce_scatter_tensor", OpType::COALESCED, options.timeout, [&](Planner& plan) {
      for (size_t i = 0; i < CountPairs(outputs.size(), inputs.size()); ++i) {
        plan.ReduceScatter(outputs[i], inputs[i], options.reduceOp);
      }
    });
  }

  Handle gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    return Run("gather", OpType::GATHER, options.timeout,
               [&](Planner& plan) { plan.Gather(OnlyIfAny(outputs), Only(inputs), options.rootRank); });
  }

  Handle scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) override {
    return Run("scatter", OpType::SCATTER, options.timeout,
               [&](Planner& plan) { plan.Scatter(Only(outputs), OnlyIfAny(inputs), options.rootRank); });
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    return Run("all_to_all_single", OpType::ALLTOALL_BASE, options.timeout,
               [&](Planner& plan) { plan.AllToAll(output, input, output_rows, input_rows); });
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return Run("all_to_all", OpType::ALLTOALL, options.timeout, [&](Planner& plan) { plan.AllToAll(outputs, inputs); });
  }

  Handle send(Tensors& tensors, int peer, int tag) override {
    return Run("send", OpType::SEND, timeout_, [&](Planner& plan) { plan.Send(Only(tensors), peer, tag); });
  }

  Handle recv(Tensors& tensors, int peer, int tag) override {
    return Run("recv", OpType::RECV, timeout_, [&](Planner& plan) { plan.Receive(Only(tensors), peer, tag); });
  }

  Handle recvAnysource(Tensors& tensors, int tag) override {
    return Run("recv", OpType::RECVANYSOURCE, timeout_,
               [&](Planner& plan) { plan.Receive(Only(tensors), std::nullopt, tag); });
  }

  Handle barrier(const c10d::BarrierOptions& options) override {
    if (over_nccl_) over_nccl_->Drain();
    return gloo_->barrier(options);
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) override {
    gloo_->monitoredBarrier(options, wait_for_all);
  }

  bool supportsCoalescing() const override { return true; }

  // A batch that an exception cut short is dropped here.
  void startCoalescing() override {
    batch_ = c10::make_intrusive<Work>(rank_, OpType::COALESCED);
    batch_->plan = {.name = "batch_isend_irecv", .timeout = timeout_, .is_batch = true};
  }

  Handle endCoalescing() override {
    TORCH_CHECK(batch_, "No batch of collectives has been started.");
    return Start(std::exchange(batch_, {}));
  }

  void shutdown() override {
    if (over_nccl_) over_nccl_->Shutdown();
  }

  void abort() override {
    if (over_nccl_) over_nccl_->Abort();
  }

 private:
  Handle Run(const char* name, OpType type, Timeout timeout, c10::function_ref<void(Planner&)> add_steps) {
    // If this call throws, nobody will end the batch.
    c10::intrusive_ptr<Work> batch = std::exchange(batch_, {});
    Plan plan{.name = name, .timeout = timeout == c10d::kUnsetTimeout ? timeout_ : timeout};
    {
      const UntrackedScope untracked;
      Planner planner(plan, rank_, size_);
      add_steps(planner);
    }
    if (batch) {
      batch->plan.Append(std::move(plan));
      return batch_ = batch;
    }
    const auto work = c10::make_intrusive<Work>(rank_, type);
    work->plan = std::move(plan);
    return Start(work);
  }

  Handle Start(const c10::intrusive_ptr<Work>& work) {
    const mydev::OpNameScope scope(work->plan.name);
    ++sequence_number_;
    work->Prepare();
    if (work->plan.steps.empty()) {
      work->Complete();
    } else {
      (over_nccl_ && !work->plan.device->is_cpu() ? over_nccl_ : over_gloo_)->Start(work);
    }
    return work;
  }

  // The size of the sum is not known beforehand, so this goes by a copy on the CPU, and is done when it returns.
  Handle AllReduceSparse(at::Tensor& tensor, const c10d::AllreduceOptions& options) {
    Tensors on_cpu = {tensor.cpu()};
    Handle summing = gloo_->allreduce(on_cpu, options);
    if (tensor.is_cpu()) return summing;
    summing->wait();
    const c10::AutoGradMode no_grad(false);
    const auto work = c10::make_intrusive<Work>(rank_, OpType::ALLREDUCE);
    work->plan = {.name = "all_reduce", .device = tensor.device()};
    work->plan.results = {tensor.copy_(on_cpu[0].coalesce().to(tensor.device()))};
    return Start(work);
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  Timeout timeout_;
  std::unique_ptr<Transport> over_gloo_;
  std::unique_ptr<Transport> over_nccl_;
  c10::intrusive_ptr<Work> batch_;
  std::atomic<uint64_t> sequence_number_ = 0;
};

void AsDense(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), stack);
}

}  // namespace

// PyTorch routes sparse tensors to a backend only for the CPU and CUDA.
TORCH_LIBRARY_IMPL(c10d, SparsePrivateUse1, library) {
  library.impl("allreduce_", torch::CppFunction::makeFromBoxedFunction<&AsDense>());
}

c10::intrusive_ptr<c10d::Backend> NewProcessGroup(c10::intrusive_ptr<c10d::Backend> gloo,
                                                  c10::intrusive_ptr<c10d::Store> store, Timeout timeout,
                                                  bool use_nccl) {
  return c10::make_intrusive<ProcessGroup>(std::move(gloo), std::move(store), timeout, use_nccl);
}

std::optional<std::string> WhyNoNccl() {
  Check(mydev::Start());
  if (mydev::GetEngine().traits().host_memory) return "The host engine has no use for NCCL.";
  const absl::Status& status = mydev::cuda::nccl::GetLibrary().status();
  return status.ok() ? std::nullopt : std::optional(std::string(status.message()));
}

}  // namespace torch_mydev::distributed
