#include <c10/core/StreamGuard.h>

#include <cstring>
#include <map>
#include <mutex>

#include "csrc/cuda/libraries/nccl_communicator.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/synchronize.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"
#include "torch_ext/distributed/transports.h"

namespace torch_mydev::distributed {
namespace {

namespace nccl = mydev::cuda::nccl;

nccl::DataType ToNccl(at::ScalarType type) {
  static const auto& types = *new std::map<at::ScalarType, nccl::DataType>{
      {at::kChar, nccl::DataType::kInt8},     {at::kByte, nccl::DataType::kUInt8},
      {at::kInt, nccl::DataType::kInt32},     {at::kLong, nccl::DataType::kInt64},
      {at::kHalf, nccl::DataType::kFloat16},  {at::kBFloat16, nccl::DataType::kBFloat16},
      {at::kFloat, nccl::DataType::kFloat32}, {at::kDouble, nccl::DataType::kFloat64}};
  return types.at(type);
}

nccl::Reduction ToNccl(c10d::ReduceOp::RedOpType reduction, const char* name) {
  switch (reduction) {
    case c10d::ReduceOp::SUM:
      return nccl::Reduction::kSum;
    case c10d::ReduceOp::AVG:
      return nccl::Reduction::kAverage;
    case c10d::ReduceOp::PRODUCT:
      return nccl::Reduction::kProduct;
    case c10d::ReduceOp::MIN:
      return nccl::Reduction::kMin;
    case c10d::ReduceOp::MAX:
      return nccl::Reduction::kMax;
    default:
      TORCH_CHECK_VALUE(false, name, "(): NCCL has no bitwise reductions. Use new_group(backend=\"gloo\").");
  }
}

char* DataOf(const at::Tensor& tensor) { return tensor.defined() ? static_cast<char*>(tensor.data_ptr()) : nullptr; }

void AddCalls(const Step& step, const char* name, std::vector<nccl::Call>& calls) {
  char* input = DataOf(step.input);
  char* output = DataOf(step.output);
  if (step.kind == Step::kAllToAll) {
    for (int peer = 0; std::cmp_less(peer, step.input_bytes.size()); ++peer) {
      const size_t sent = step.input_bytes[peer];
      const size_t received = step.output_bytes[peer];
      if (sent > 0) calls.push_back({.kind = nccl::Call::kSend, .input = input, .count = sent, .peer = peer});
      if (received > 0)
        calls.push_back({.kind = nccl::Call::kReceive, .output = output, .count = received, .peer = peer});
      input += sent;
      output += received;
    }
    return;
  }
  TORCH_CHECK_VALUE(step.peer != kAnyRank, name,
                    "(): NCCL cannot receive from any rank. Pass 'src', or use new_group(backend=\"gloo\").");
  constexpr std::array kKinds = {nccl::Call::kBroadcast,     nccl::Call::kReduce,    nccl::Call::kAllReduce,
                                 nccl::Call::kReduceScatter, nccl::Call::kAllGather, nccl::Call::kSend,
                                 nccl::Call::kReceive};
  const at::Tensor& part = step.input.defined() && step.kind != Step::kReduceScatter ? step.input : step.output;
  // An absent side makes the call in place: the root of a broadcast has no output.
  calls.push_back({kKinds[step.kind], input != nullptr ? input : output, output != nullptr ? output : input,
                   static_cast<size_t>(part.numel()), ToNccl(part.scalar_type()), ToNccl(step.reduction, name),
                   step.peer});
}

void CheckBackend(const absl::Status& status) {
  TORCH_CHECK_WITH(DistBackendError, status.ok(), std::string(status.message()));
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : store_(std::move(store)), rank_(rank), size_(size) {}

  void Start(const c10::intrusive_ptr<Work>& work) override {
    const Plan& plan = work->plan;
    std::vector<nccl::Call> calls;
    for (const Step& step : plan.steps) AddCalls(step, plan.name, calls);
    // A lone send or receive involves two ranks, and the rest cannot be asked to help make a communicator for it.
    Members members = kEveryRank;
    if (!plan.is_batch && plan.steps[0].is_point_to_point()) {
      const int peer = plan.steps[0].peer;
      TORCH_CHECK_VALUE(peer != rank_, plan.name, "(): a rank cannot be its own peer outside batch_isend_irecv().");
      members = std::minmax(rank_, peer);
      calls[0].peer = peer > rank_ ? 1 : 0;
      work->source_rank = peer;
    }
    const std::shared_ptr<nccl::Communicator> communicator = CommunicatorOf(members, plan);
    const mydev::Stream stream = communicator->stream();
    Check(mydev::WaitStream(stream, mydev::CurrentStream(stream.device)));
    CheckBackend(communicator->Launch(plan.name, calls, plan.timeout));
    work->hooks.check = [watched = std::weak_ptr(communicator)] {
      if (const auto live = watched.lock()) CheckBackend(live->health());
    };
    const c10::StreamGuard guard(ToTorchStream(stream));
    work->Complete();
  }

  void Drain() override {
    for (const auto& [members, communicator] : All()) CheckBackend(communicator->Drain());
  }

  void Shutdown() override {
    for (const auto& [members, communicator] : All()) CheckBackend(communicator->Close());
  }

  void Abort() override {
    for (const auto& [members, communicator] : All()) {
      communicator->Abort(MYDEV_ERROR(kAborted, "This process group was aborted. Make a new one."));
    }
  }

 private:
  using Members = std::pair<int, int>;
  using Communicators = std::map<Members, std::shared_ptr<nccl::Communicator>>;
  static constexpr Members kEveryRank = {-1, -1};

  Communicators All() {
    const std::lock_guard lock(mutex_);
    return communicators_;
  }

  std::shared_ptr<nccl::Communicator> CommunicatorOf(Members members, const Plan& plan) {
    std::unique_lock lock(mutex_);
    if (!communicators_.contains(members)) {
      lock.unlock();
      std::shared_ptr<nccl::Communicator> joined = Join(members, plan);
      lock.lock();
      communicators_[members] = std::move(joined);
    }
    const std::shared_ptr<nccl::Communicator>& communicator = communicators_[members];
    const c10::Device device = bridge::ToAtenDevice(communicator->stream().device);
    TORCH_CHECK_VALUE(device == plan.device, plan.name, "(): this rank uses ", device,
                      " in this group, but the tensor is on ", *plan.device, ". Move it, or make another group.");
    return communicator;
  }

  std::shared_ptr<nccl::Communicator> Join(Members members, const Plan& plan) {
    const int device = *bridge::GetDevice(plan.device);
    Check(mydev::RefuseDuringCapture(device, "connect to the other ranks"));
    const int size = members == kEveryRank ? size_ : 2;
    const int rank = members == kEveryRank ? rank_ : static_cast<int>(rank_ == members.second);
    std::vector<std::string> keys;
    keys.reserve(size);
    const std::string prefix = mydev::Cat("nccl/", members.first, ":", members.second, "/", NextAttempt(members), "/");
    for (int i = 0; i < size; ++i) keys.push_back(mydev::Cat(prefix, i));

    nccl::UniqueId id = rank == 0 ? Check(nccl::NewUniqueId(device)) : nccl::UniqueId{};
    store_->set(keys[rank], std::vector<uint8_t>(id.bytes.begin(), id.bytes.end()));
    // NCCL itself would wait for a missing rank for ever.
    store_->wait(keys, plan.timeout);
    std::memcpy(id.bytes.data(), store_->get(keys[0]).data(), id.bytes.size());
    const auto joined = nccl::Communicator::Join(id, rank, size, device, plan.timeout);
    CheckBackend(joined.status());
    return *joined;
  }

  // A try that follows a failed one must not find its keys.
  int NextAttempt(Members members) {
    const std::lock_guard lock(mutex_);
    return attempts_[members]++;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int rank_;
  int size_;
  std::mutex mutex_;
  Communicators communicators_;
  std::map<Members, int> attempts_;
};

}  // namespace

std::unique_ptr<Transport> NewNcclTransport(c10::intrusive_ptr<c10d::Store> store, int rank, int size) {
  return std::make_unique<NcclTransport>(std::move(store), rank, size);
}

}  // namespace torch_mydev::distributed
