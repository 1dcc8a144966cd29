// Turns a scalar lambda into a handler that runs 32 lanes, compiled for each vector extension where speed matters.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "csrc/sim/exec/block.h"

namespace mydev::sim {

// Under a sanitizer, the extra copies would only lengthen the build.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define MYDEV_SIM_MULTIVERSIONED
#endif

#ifdef MYDEV_SIM_MULTIVERSIONED
template <Handler kBody>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] void WithAvx2(Warp& warp, const Step& step) {
  kBody(warp, step);
}

template <Handler kBody>
[[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,fma,bmi,bmi2,popcnt"), gnu::flatten]] void WithAvx512(
    Warp& warp, const Step& step) {
  kBody(warp, step);
}

// Choosing while decoding needs no ifunc, which would cost a jump for each step and breaks under TSan.
Handler PickForThisCpu(Handler baseline, Handler avx2, Handler avx512);

template <Handler kBody>
Handler Vectorized() {
  return PickForThisCpu(kBody, WithAvx2<kBody>, WithAvx512<kBody>);
}
#else
template <Handler kBody>
Handler Vectorized() {
  return kBody;
}
#endif

// Compilers vectorize a look-up in this table better than a shift by the lane.
alignas(64) inline constexpr PerLane<LaneMask> kLaneBits = [] {
  PerLane<LaneMask> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = LaneBit(lane);
  return bits;
}();

void BlendLanes(uint32_t* destination, const uint32_t* source, LaneMask lanes);
void BlendLanes(uint64_t* destination, const uint64_t* source, LaneMask lanes);

// How a register holds a T.
template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

// Sets the active lanes of a register to compute(lane), which must be harmless for the others too.
template <class T, class Compute>
[[gnu::always_inline]] inline void SetLanes(Warp& warp, Slot slot, Compute compute) {
  const LaneMask active = warp.active;
  if constexpr (std::is_same_v<T, bool>) {
    LaneMask result = 0;
    for (int lane = 0; lane < kLanes; ++lane) result |= kLaneBits[lane] & (0 - static_cast<LaneMask>(compute(lane)));
    LaneMask& predicate = *warp.At<LaneMask>(slot);
    predicate = (predicate & ~active) | (result & active);
  } else {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    auto* const target = reinterpret_cast<Bits*>(warp.bases[0] + slot);  // NOLINT(performance-no-int-to-ptr)
    auto* out = reinterpret_cast<Stored<T>*>(target);
    if (active != kAllLanes) [[unlikely]]
      out = reinterpret_cast<Stored<T>*>(warp.block->scratch.data());
    // Two registers are the same or disjoint, so no lane depends on another.
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) out[lane] = static_cast<Stored<T>>(compute(lane));
    if (active != kAllLanes) [[unlikely]]
      BlendLanes(target, reinterpret_cast<const Bits*>(out), active);
  }
}

template <class T>
class LaneReader {
 public:
  LaneReader(const Warp& warp, Slot slot) : values_(warp.At<Stored<T>>(slot)) {}
  T operator[](int lane) const { return static_cast<T>(values_[lane]); }

 private:
  const Stored<T>* values_;
};

template <>
class LaneReader<bool> {
 public:
  LaneReader(const Warp& warp, Slot slot) : mask_(*warp.At<LaneMask>(slot)) {}
  bool operator[](int lane) const { return (mask_ & kLaneBits[lane]) != 0; }

 private:
  LaneMask mask_;
};

// The lambda's signature gives the register types; bool stands for a predicate.
template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Returned, class... Inputs>
struct Lanewise<Function, Returned (Function::*)(Inputs...) const> {
  using Result = Returned;

  static void Run(Warp& warp, const Step& step) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      Apply(warp, step.slots[0], LaneReader<Inputs>(warp, step.slots[kIndex + 1])...);
    }(std::index_sequence_for<Inputs...>());
  }

  [[gnu::always_inline]] static void Apply(Warp& warp, Slot result, LaneReader<Inputs>... inputs) {
    SetLanes<Result>(warp, result, [=](int lane) { return Function()(inputs[lane]...); });
  }
};

}  // namespace mydev::sim
