// Tests on a simulated sm_90. A card's architecture is fixed by cuInit, so they have a program of their own.
#pragma once

#include <cstdlib>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {

inline const int kAsksForSm90 = setenv("MYDEV_SIM_ARCH", "90", 1);

// As KernelText, for sm_90a. Also declares the mbarrier `bar`, sets %tile to the address of `tile` and %slot to the
// thread's word in it, and sets %first in thread 0.
inline std::string HopperText(const std::string& body, const std::string& attributes = "") {
  std::string text = KernelText(
      ".shared .align 8 .b64 bar; .reg .b32 %tile, %slot; .reg .pred %first; mov.u32 %tile, tile;"
      "mad.lo.u32 %slot, %t, 4, %tile; setp.eq.u32 %first, %t, 0;" +
          body,
      "", 90);
  text.insert(text.find("sm_90") + 5, "a");
  return text.insert(text.find(") {") + 1, attributes);
}

// Runs the body with 4,096 bytes of output that start as 0, 1, 2 and so on in words.
inline CUresult RunOnHopper(const std::string& body, Shape shape, std::vector<uint32_t>* words = nullptr,
                            const std::string& attributes = "") {
  std::vector<uint32_t> start(1024);
  for (uint32_t i = 0; i < start.size(); ++i) start[i] = i;
  const Buffer<uint32_t> out(start);
  CUresult result =
      Launch(Function(Load(HopperText(body, attributes)), "test"), shape, out.address, Buffer(start).address);
  if (result == CUDA_SUCCESS) result = cuCtxSynchronize();
  if (result == CUDA_SUCCESS && words != nullptr) *words = out.Read();
  return result;
}

inline std::string InitBarrier(int count) {
  return "@%first mbarrier.init.shared.b64 [bar], " + std::to_string(count) + "; bar.sync 0;";
}

inline const std::string kAwait = "{ AGAIN: mbarrier.try_wait.parity.shared.b64 %p9, [bar], 0; @!%p9 bra AGAIN; }";
inline const std::string kClusterSync = "barrier.cluster.arrive; barrier.cluster.wait;";

}  // namespace mydev::sim
