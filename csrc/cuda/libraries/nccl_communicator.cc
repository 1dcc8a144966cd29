#include "csrc/cuda/libraries/nccl_communicator.h"

#include "absl/functional/function_ref.h"
#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/driver/error_delivery.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/threads.h"

namespace mydev::cuda::nccl {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};
constexpr std::chrono::milliseconds kPollInterval{1};
// NCCL promises a safe abort only of a non-blocking communicator, but 2.26 hangs in that mode (pytorch/pytorch#154055).
constexpr int kFirstNonBlockingNccl = 22700;

Result Issue(const Library& library, const Call& call, Comm* comm, CUstream stream) {
  const auto& [kind, input, output, count, type, reduction, peer] = call;
  switch (kind) {
    case Call::kBroadcast:
      return library.Broadcast(input, output, count, type, peer, comm, stream);
    case Call::kReduce:
      return library.Reduce(input, output, count, type, reduction, peer, comm, stream);
    case Call::kAllReduce:
      return library.AllReduce(input, output, count, type, reduction, comm, stream);
    case Call::kReduceScatter:
      return library.ReduceScatter(input, output, count, type, reduction, comm, stream);
    case Call::kAllGather:
      return library.AllGather(input, output, count, type, comm, stream);
    case Call::kSend:
      return library.Send(input, count, type, peer, comm, stream);
    default:
      return library.Recv(output, count, type, peer, comm, stream);
  }
}

// A non-blocking communicator's call goes on in a thread of NCCL's, and the next must wait for it.
absl::Status AwaitCall(const Library& library, Comm* comm, Result state, absl::FunctionRef<absl::Status()> may_go_on) {
  const auto start = std::chrono::steady_clock::now();
  while (state == Result::kInProgress) {
    MYDEV_RETURN_IF_ERROR(may_go_on());
    // Launches take microseconds, and connections seconds.
    const bool slow = std::chrono::steady_clock::now() - start > kPollInterval;
    slow ? std::this_thread::sleep_for(kPollInterval) : std::this_thread::yield();
    MYDEV_RETURN_IF_ERROR(library.ToStatus(library.CommGetAsyncError(comm, &state)));
  }
  return library.ToStatus(state);
}

}  // namespace

absl::StatusOr<UniqueId> NewUniqueId(int device) {
  MYDEV_ASSIGN_OR_RETURN(const Library library, GetLibrary());
  const ContextScope context(device);
  MYDEV_RETURN_IF_ERROR(context.status());
  UniqueId id{};
  MYDEV_RETURN_IF_ERROR(library.ToStatus(library.GetUniqueId(&id)));
  return id;
}

absl::StatusOr<std::shared_ptr<Communicator>> Communicator::Join(const UniqueId& id, int rank, int size, int device,
                                                                 std::chrono::milliseconds timeout) {
  MYDEV_ASSIGN_OR_RETURN(const Library library, GetLibrary());
  MYDEV_ASSIGN_OR_RETURN(const Stream stream, StreamFromPool(device));
  // NCCL takes the device from the current context.
  const ContextScope context(device);
  MYDEV_RETURN_IF_ERROR(context.status());
  Comm* comm = nullptr;
  Config config = {.blocking = library.version < kFirstNonBlockingNccl ? 1 : 0};
  const auto start = std::chrono::steady_clock::now();
  const Result started = library.CommInitRankConfig(&comm, size, id, rank, &config);
  const absl::Status joined = AwaitCall(library, comm, started, [&]() -> absl::Status {
    MYDEV_REQUIRE(std::chrono::steady_clock::now() - start < timeout, kDeadlineExceeded,
                  "The ranks did not connect within ", timeout.count(), " ms.");
    return absl::OkStatus();
  });
  if (!joined.ok() && started == Result::kInProgress) library.CommAbort(comm);
  MYDEV_REQUIRE(joined.ok(), kFailedPrecondition, joined.message(),
                " Each rank needs a device of its own: call torch.mydev.set_device(local_rank). To do without NCCL, "
                "pass backend=\"gloo\".");
  return std::shared_ptr<Communicator>(new Communicator(comm, stream));
}

Communicator::Communicator(Comm* comm, Stream stream)
    : library_(*GetLibrary()), comm_(comm), stream_(stream), retirer_([this] { RetireFinished(); }), aborter_([this] {
        AbortOnFailure();
      }) {}

Communicator::~Communicator() {
  if (aborter_.joinable()) Drain().IgnoreError();
  StopWatching();
  remains_->comm = comm_;
}

Communicator::Remains::~Remains() {
  // Destroying may wait for ranks that will never come.
  if (comm != nullptr) library.CommAbort(comm);
}

absl::Status Communicator::health() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

absl::Status Communicator::Launch(std::string_view name, std::span<const Call> calls,
                                  std::chrono::milliseconds timeout) {
  const std::lock_guard launching(launch_mutex_);
  const CapturePtr capture = CaptureOf(stream_);
  if (capture) KeepObjectForReplay(*capture, remains_);
  // A graph's replays have no deadline.
  const bool timed = capture == nullptr;
  {
    const std::lock_guard lock(mutex_);
    MYDEV_RETURN_IF_ERROR(failure_);
    MYDEV_REQUIRE(!stopping_, kFailedPrecondition, "this process group has been destroyed. Make a new one.");
    last_thread_ = ServedThread();
    if (timed) pending_.push_back({std::string(name), timeout, std::chrono::steady_clock::now()});
  }
  absl::Status status = Queue(calls);
  if (status.ok() && timed) status = MarkEndOfLast();
  if (!status.ok()) Abort(status);
  return health();
}

absl::Status Communicator::Queue(std::span<const Call> calls) {
  const ContextScope context(stream_.device);
  MYDEV_RETURN_IF_ERROR(context.status());
  Comm* const comm = comm_;
  MYDEV_RETURN_IF_ERROR(library_.ToStatus(library_.GroupStart()));
  absl::Status status;
  for (const Call& call : calls) {
    if (status.ok()) status = library_.ToStatus(Issue(library_, call, comm, NativeStream(stream_)));
  }
  // A group must be ended even after an error.
  status.Update(AwaitCall(library_, comm, library_.GroupEnd(), [&] { return health(); }));
  return status;
}

absl::Status Communicator::MarkEndOfLast() {
  MYDEV_ASSIGN_OR_RETURN(void* const event, GetEngine().CreateEvent(stream_.device, /*timing=*/false));
  absl::Status recorded = GetEngine().RecordEvent(event, stream_);
  const std::lock_guard lock(mutex_);
  pending_.back().done = event;
  return recorded;
}

absl::Status Communicator::Drain() {
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream_, "wait for the other ranks"));
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(stream_.device, StreamSynchronize, NativeStream(stream_)));
  return health();
}

void Communicator::Abort(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  failure_.Update(reason);
  changed_.notify_all();
}

absl::Status Communicator::Close() {
  const bool drained = Drain().ok();
  StopWatching();
  const std::lock_guard launching(launch_mutex_);
  if (comm_ == nullptr || IsInGraph()) return absl::OkStatus();
  return library_.ToStatus((drained ? library_.CommDestroy : library_.CommAbort)(comm_.exchange(nullptr)));
}

void Communicator::StopWatching() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  if (!aborter_.joinable()) return;
  aborter_.join();
  retirer_.join();
  for (const Pending& left : std::exchange(pending_, {})) {
    if (left.done != nullptr) GetEngine().DestroyEvent(stream_.device, left.done).IgnoreError();
  }
}

void Communicator::RetireFinished() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kWatchInterval, [&] { return stopping_ || !failure_.ok(); })) {
    while (!pending_.empty() && pending_.front().done != nullptr) {
      void* const event = pending_.front().done;
      lock.unlock();
      const absl::StatusOr<bool> happened = GetEngine().IsEventDone(stream_.device, event);
      if (happened.value_or(false)) GetEngine().DestroyEvent(stream_.device, event).IgnoreError();
      lock.lock();
      failure_.Update(happened.status());
      if (!happened.value_or(false)) break;
      pending_.pop_front();
    }
  }
}

absl::Status Communicator::FindFailure() {
  Result state = Result::kSuccess;
  MYDEV_RETURN_IF_ERROR(library_.ToStatus(library_.CommGetAsyncError(comm_, &state)));
  MYDEV_RETURN_IF_ERROR(library_.ToStatus(state));
  for (const Pending& queued : pending_) {
    MYDEV_REQUIRE(std::chrono::steady_clock::now() - queued.start < queued.timeout, kDeadlineExceeded, queued.name,
                  "(): timed out after ", queued.timeout.count(),
                  " ms. Check that every rank is alive and makes the same calls, or raise the group's timeout. "
                  "A kernel's first use waits for the device, so a receive that was posted before it must not need "
                  "this rank's next send: use batch_isend_irecv().");
  }
  return absl::OkStatus();
}

void Communicator::AbortOnFailure() {
  std::unique_lock lock(mutex_);
  while (failure_.ok()) {
    if (stopping_) return;
    changed_.wait_for(lock, kWatchInterval);
    failure_.Update(FindFailure());
  }
  // A driver that has shut down with the process must not be called again.
  if (absl::IsCancelled(failure_)) return;
  // Reported first: the abort lets waiting threads go on, to outputs that were never written.
  if (!absl::IsAborted(failure_) || !pending_.empty()) ReportErrorFromHost(stream_.device, last_thread_, failure_);
  lock.unlock();
  // A non-blocking launch sees the failure and leaves. One of an older NCCL that does not return in this time is stuck
  // on a lost rank, and the abort is what frees it.
  const std::unique_lock launching(launch_mutex_, 5 * kWatchInterval);
  // With a graph alive, the abort ends the kernels at once but returns much later.
  std::thread aborting(library_.CommAbort, comm_.exchange(nullptr));
  IsInGraph() ? aborting.detach() : aborting.join();
}

}  // namespace mydev::cuda::nccl
