#include "torch_ext/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <vector>

#include "csrc/core/settings.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/device_mapper.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/philox_generator.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

using Position = PhiloxCounter::Position;

constexpr uint64_t kDrawsPerBlock = 4;

class PhiloxGenerator final : public c10::GeneratorImpl {
 public:
  PhiloxGenerator(int device, std::shared_ptr<PhiloxCounter> counter)
      : GeneratorImpl(bridge::ToAtenDevice(device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        counter_(std::move(counter)) {}
  PhiloxGenerator(int device, Position position) : PhiloxGenerator(device, std::make_shared<PhiloxCounter>(position)) {}

  static c10::DeviceType device_type() { return c10::kPrivateUse1; }
  const std::shared_ptr<PhiloxCounter>& counter() const { return counter_; }

  uint64_t current_seed() const override { return counter_->Get().seed; }
  uint64_t get_offset() const override { return counter_->Get().offset; }
  void set_current_seed(uint64_t seed) override { MoveTo({seed, 0}); }
  void set_offset(uint64_t offset) override { MoveTo({current_seed(), offset}); }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return current_seed();
  }

  // The 16 bytes of CUDA's generator, so that its checkpoints load.
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const Position position = Graph::SaveIfCapturing(counter_).value_or(counter_->Get());
    const at::TensorBase state = at::detail::empty_cpu({sizeof position}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &position, sizeof position);
    return state.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    Position position;
    TORCH_CHECK(state.numel() == sizeof position, "RNG state is wrong size: a mydev generator has ", sizeof position,
                " bytes, not ", state.numel(), ". Use a state from mydev or cuda, not from the CPU.");
    std::memcpy(&position, state.data(), sizeof position);
    if (Graph::RestoreIfCapturing(counter_, position)) return;
    TORCH_CHECK(position.offset % 2 == 0,
                "offset must be a multiple of 4. A state that was saved during graph "
                "capture holds only within that capture.");
    MoveTo(position);
  }

  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<PhiloxGenerator>(device_.index(), counter_);
  }

  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& state) override {
    counter_ = CounterOf(at::Generator(state));
  }

 private:
  void MoveTo(Position position) {
    TORCH_CHECK(position.offset % kDrawsPerBlock == 0, "offset must be a multiple of 4");
    if (mydev::IsAnyStreamCapturing()) {
      Check(mydev::RefuseDuringCapture(mydev::CurrentStream(mydev::CurrentDevice()), "seed or move a generator"));
    }
    counter_->Set(position);
  }

  PhiloxGenerator* clone_impl() const override { return new PhiloxGenerator(device_.index(), counter_->Get()); }

  std::shared_ptr<PhiloxCounter> counter_;
};

// One for every ordinal there may be, so that seeding need not start the engine.
std::vector<at::Generator>& DefaultGenerators() {
  static auto* const generators = [] {
    auto* all = new std::vector<at::Generator>;
    const uint64_t seed = c10::detail::getNonDeterministicRandom(/*is_cuda=*/true);
    for (int device = 0; device < mydev::kMaxDevices; ++device) {
      all->push_back(at::make_generator<PhiloxGenerator>(device, Position{.seed = seed + device}));
    }
    return all;
  }();
  return *generators;
}

std::shared_ptr<PhiloxCounter> CounterOrDefault(const std::optional<at::Generator>& generator) {
  return CounterOf(generator && generator->defined() ? *generator : DefaultGenerator());
}

// SplitMix64.
uint64_t NextMixed(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

}  // namespace

const at::Generator& DefaultGenerator(c10::DeviceIndex device) { return DefaultGenerators()[PeekDeviceIndex(device)]; }

at::Generator NewGenerator(c10::DeviceIndex device) {
  return at::make_generator<PhiloxGenerator>(ResolveDeviceIndex(device), Position{.seed = c10::default_rng_seed_val});
}

std::shared_ptr<PhiloxCounter> CounterOf(const at::Generator& generator) {
  return at::check_generator<PhiloxGenerator>(generator)->counter();
}

void SeedAllDevices(uint64_t seed) {
  for (at::Generator& generator : DefaultGenerators()) generator.set_current_seed(seed);
}

mydev::device::PhiloxState ReservePhilox(const std::optional<at::Generator>& generator, uint64_t draws_per_thread) {
  const std::shared_ptr<PhiloxCounter> counter = CounterOrDefault(generator);
  const uint64_t draws = mydev::RoundUp(draws_per_thread, kDrawsPerBlock);
  if (const auto replayed = Graph::ReserveIfCapturing(counter, draws)) return *replayed;
  const Position position = counter->Advance(draws);
  return {position.seed, position.offset, nullptr};
}

at::Generator GeneratorForReplay(const std::optional<at::Generator>& generator) {
  const std::shared_ptr<PhiloxCounter> counter = CounterOrDefault(generator);
  Graph::ReserveIfCapturing(counter, 0);
  return at::make_generator<PhiloxGenerator>(mydev::CurrentDevice(), counter);
}

// Seeding the Mersenne Twister in the usual way keeps 32 bits, so calls would repeat each other within one training
// run.
at::Generator DeriveCpuGenerator(const std::optional<at::Generator>& generator) {
  auto [seed, offset] = CounterOrDefault(generator)->Advance(kDrawsPerBlock);
  uint64_t state = NextMixed(seed) ^ offset;
  state = NextMixed(state);

  at::Generator derived = at::make_generator<at::CPUGeneratorImpl>(state);
  auto* const cpu = derived.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  at::mt19937_data_pod data = engine.data();
  for (uint32_t& word : data.state_) word = NextMixed(state);
  engine.set_data(data);
  cpu->set_engine(engine);
  return derived;
}

}  // namespace torch_mydev
