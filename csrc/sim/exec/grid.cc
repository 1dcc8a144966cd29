// Hands a grid's blocks to the calling thread and, when there is enough work, to a small pool.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <numeric>
#include <thread>
#include <unordered_set>

#include "csrc/sim/exec/gang.h"
#include "csrc/sim/exec/launch.h"

namespace mydev::sim {
namespace {

constexpr int kMaxThreads = 8;
// Waking the pool costs about as much as a few thousand warp instructions.
constexpr double kInstructionsWorthSharing = 30'000;

int ThreadCount() {
  cpu_set_t cpus;
  int count = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
  if (const char* const limit = std::getenv("OMP_NUM_THREADS")) {  // NOLINT(concurrency-mt-unsafe)
    const auto wanted = static_cast<int>(std::strtol(limit, nullptr, 10));
    if (wanted > 0) count = std::min(count, wanted);
  }
  return std::clamp(count, 1, kMaxThreads);
}

// The caller may have set flush-to-zero or a rounding mode of its own.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

class Job {
 public:
  Job(const Launch& launch, const Environment& environment, Counters& counters)
      : launch_(launch),
        environment_(environment),
        counters_(counters),
        gangs_(Volume(launch.grid) / Gang::SizeFor(launch)) {
    if (!launch.kernel->strict) return;
    // Walking backwards with a stride coprime to the count shuffles the blocks without a table.
    stride_ = gangs_ * 5 / 8 + 1;
    while (std::gcd(stride_, gangs_) != 1) ++stride_;
  }

  // Runs blocks until none is left, calling after_first(remaining instructions, estimated) once.
  template <class Callback>
  void Work(Gang& gang, Callback after_first) {
    const DefaultFloatEnvironment float_environment;
    std::exception_ptr fault;
    try {
      gang.Prepare(launch_, environment_);
      if (RunNext(gang))
        after_first(static_cast<double>(gang.blocks()[0].counters[kInstructions]) * static_cast<double>(gangs_ - 1));
      while (RunNext(gang)) {
      }
    } catch (...) {
      fault = std::current_exception();
      next_ = gangs_;
    }
    const std::lock_guard lock(mutex_);
    if (!fault_) fault_ = fault;
    AddCounters(gang);
  }

  void RethrowFault() const {
    if (fault_) std::rethrow_exception(fault_);
  }

 private:
  bool RunNext(Gang& gang) {
    const uint64_t turn = next_++;
    if (turn >= gangs_) return false;
    if (NumberOf(turn) >= first_unstarted_) gang.Run(NumberOf(turn), [this, turn] { RunLowerGangs(turn); });
    return true;
  }

  uint64_t NumberOf(uint64_t turn) const {
    return stride_ == 0 ? turn : gangs_ - 1 - static_cast<uint64_t>(__uint128_t{turn} * stride_ % gangs_);
  }

  // Cards start blocks in order, and a decoupled look-back counts on that. Only strict mode, on one thread, gets here.
  void RunLowerGangs(uint64_t turn) {
    if (first_unstarted_ >= NumberOf(turn)) return;
    while (shuffled_.size() <= turn) shuffled_.insert(NumberOf(shuffled_.size()));
    Gang gang;
    gang.Prepare(launch_, environment_);
    for (; first_unstarted_ < NumberOf(turn); ++first_unstarted_) {
      if (!shuffled_.contains(first_unstarted_)) gang.Run(first_unstarted_, [] {});
    }
    AddCounters(gang);
  }

  void AddCounters(Gang& gang) {
    for (const Block& block : gang.blocks()) {
      for (size_t i = 0; i < counters_.size(); ++i) counters_[i] += block.counters[i];
    }
  }

  const Launch& launch_;
  const Environment& environment_;
  Counters& counters_;
  const uint64_t gangs_;
  uint64_t stride_ = 0;
  uint64_t first_unstarted_ = 0;           // No lower gang is left to run.
  std::unordered_set<uint64_t> shuffled_;  // The gangs of the first turns.
  std::atomic<uint64_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr fault_;
};

// Lives for ever. A forked child never reaches it, because the driver refuses every call there.
class Pool {
 public:
  void Share(Job& job) {
    const std::lock_guard lock(mutex_);
    if (generation_++ == 0) {
      for (int i = 1; i < ThreadCount(); ++i) std::thread([this] { Serve(); }).detach();
    }
    job_ = &job;
    job_posted_.notify_all();
  }

  void Finish() {
    std::unique_lock lock(mutex_);
    job_ = nullptr;
    all_idle_.wait(lock, [&] { return busy_ == 0; });
  }

 private:
  [[noreturn]] void Serve() {
    Gang gang;
    uint64_t served = 0;
    std::unique_lock lock(mutex_);
    while (true) {
      job_posted_.wait(lock, [&] { return job_ != nullptr && generation_ != served; });
      served = generation_;
      Job& job = *job_;
      ++busy_;
      lock.unlock();
      job.Work(gang, [](double) {});
      lock.lock();
      if (--busy_ == 0) all_idle_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable all_idle_;
  Job* job_ = nullptr;
  uint64_t generation_ = 0;
  int busy_ = 0;
};

}  // namespace

void RunGrid(const Launch& launch, const Environment& environment, Counters& counters) {
  static Pool& pool = *new Pool;
  static Gang& gang = *new Gang;
  Job job(launch, environment, counters);
  job.Work(gang, [&](double remaining_instructions) {
    if (remaining_instructions > kInstructionsWorthSharing && !environment.is_watched()) pool.Share(job);
  });
  pool.Finish();
  job.RethrowFault();
}

}  // namespace mydev::sim
