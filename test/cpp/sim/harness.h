// A fresh context for each test, and short ways to load PTX, hold data and launch.
#pragma once

#include <cuda.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "csrc/sim/mydev_sim.h"

namespace mydev::sim {

inline constexpr int kTestDevices = 2;

// Throws, with the simulator's details, unless the call succeeded.
void Check(CUresult result);
// Whether a call gave `code` with details that contain `text`.
testing::AssertionResult Failed(CUresult result, CUresult code, const std::string& text = "");

uint64_t Counter(const std::string& name);
std::string ReadFile(const std::string& path);
CUstream NewStream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent NewEvent();
CUmodule Load(const std::string& ptx);
CUresult TryLoad(const std::string& ptx);
// Throws unless each of many seeded corruptions of `ptx` loads or is refused as bad PTX. Returns how many loaded.
int LoadMutants(const std::string& ptx, int rounds);
CUfunction Function(CUmodule module, const std::string& name);

// A module with one kernel, `test(out, in)`. Before `body` it sets %out and %in to the parameters, %t to the thread
// and %mine to out + 4 %t, and declares %p, %h, %r, %f, %rd and %fd (0 to 15) and 4,096 shared bytes named `tile`.
std::string KernelText(const std::string& body, const std::string& declarations = "", int target = 80);
CUfunction Kernel(const std::string& body, const std::string& declarations = "");

// Freed when the test's context is reset.
template <class T>
struct Buffer {
  explicit Buffer(const std::vector<T>& values) : size(values.size()) {
    Check(cuMemAlloc(&address, size * sizeof(T)));
    Check(cuMemcpyHtoD(address, values.data(), size * sizeof(T)));
    Check(cuCtxSynchronize());
  }
  explicit Buffer(size_t count) : Buffer(std::vector<T>(count)) {}

  std::vector<T> Read() const {
    std::vector<T> values(size);
    Check(cuMemcpyDtoH(values.data(), address, size * sizeof(T)));
    return values;
  }

  CUdeviceptr address = 0;
  size_t size;
};

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned shared_bytes = 0;
  CUstream stream = nullptr;
};

template <class... Arguments>
CUresult Launch(CUfunction function, Shape shape, Arguments... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  return cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes, shape.stream, pointers,
                        nullptr);
}

// Runs Kernel(body) with a word of output for each thread.
std::vector<uint32_t> RunBody(const std::string& body, Shape shape = {}, const std::string& declarations = "");
// The same, for the status.
CUresult StatusOfBody(const std::string& body, Shape shape = {});

class SimTest : public testing::Test {
 protected:
  explicit SimTest(bool strict = false);
  ~SimTest() override;

  CUcontext contexts_[kTestDevices] = {};
};

class StrictTest : public SimTest {
 protected:
  StrictTest() : SimTest(true) {}
};

class BothModesTest : public testing::WithParamInterface<bool>, public SimTest {
 protected:
  BothModesTest() : SimTest(GetParam()) {}
};

#define IN_BOTH_MODES(suite)   \
  using suite = BothModesTest; \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Bool(), [](const auto& mode) { return mode.param ? "Strict" : "Fast"; })

}  // namespace mydev::sim
