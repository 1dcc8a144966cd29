#include "test/cpp/sim/harness.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>

namespace mydev::sim {
namespace {

std::vector<std::string> Pieces(const std::string& text) {
  std::vector<std::string> pieces(1);
  for (const char c : text) {
    const bool in_word = std::isalnum(c) != 0 || c == '%' || c == '_' || c == '$';
    if (!in_word) pieces.emplace_back();
    pieces.back() += c;
    if (!in_word && c != '.') pieces.emplace_back();
  }
  std::erase(pieces, "");
  return pieces;
}

}  // namespace

void Check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("error " + std::to_string(result) + ": " + mydevSimLastError());
}

testing::AssertionResult Failed(CUresult result, CUresult code, const std::string& text) {
  const std::string details = mydevSimLastError();
  if (result == code && details.find(text) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << result << "; the last error is: " << details;
}

uint64_t Counter(const std::string& name) {
  const char* found = nullptr;
  unsigned long long value = 0;
  for (int i = 0; mydevSimCounter(i, &found, &value) != 0; ++i) {
    if (name == found) return value;
  }
  throw std::runtime_error("no counter is named " + name);
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) throw std::runtime_error("cannot read " + path);
  return text.str();
}

CUstream NewStream(unsigned flags) {
  CUstream stream = nullptr;
  Check(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent NewEvent() {
  CUevent event = nullptr;
  Check(cuEventCreate(&event, CU_EVENT_DEFAULT));
  return event;
}

CUmodule Load(const std::string& ptx) {
  CUmodule module = nullptr;
  Check(cuModuleLoadData(&module, ptx.c_str()));
  return module;
}

CUresult TryLoad(const std::string& ptx) {
  CUmodule module = nullptr;
  const CUresult result = cuModuleLoadData(&module, ptx.c_str());
  return result == CUDA_SUCCESS ? cuModuleUnload(module) : result;
}

int LoadMutants(const std::string& ptx, int rounds) {
  Check(TryLoad(ptx));
  const std::vector<std::string> pieces = Pieces(ptx);
  const std::vector<std::string> extras =
      Pieces(".pred.b8.u16.s64.f16.f64.tf32.e4m3x2.v4.wide.shared.reg{}[]()|<>\"/*4294967296 0 -");
  std::mt19937 random(1);
  int loaded = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<std::pair<size_t, std::string>> edits;
    for (int i = 0; i <= round % 3; ++i) {
      const auto& source = random() % 2 == 0 ? pieces : extras;
      edits.emplace_back(random() % pieces.size(), random() % 4 == 0 ? "" : source[random() % source.size()]);
    }
    std::ranges::sort(edits);
    std::string text;
    auto edit = edits.begin();
    for (size_t i = 0, end = round % 20 == 0 ? random() % pieces.size() : pieces.size(); i < end; ++i) {
      if (edit == edits.end() || edit->first != i) text += pieces[i];
      while (edit != edits.end() && edit->first == i) text += edit++->second;
    }
    const CUresult result = TryLoad(text);
    loaded += result == CUDA_SUCCESS ? 1 : 0;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_PTX && result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
      throw std::runtime_error(mydevSimLastError() + ("\n" + text));
  }
  return loaded;
}

CUfunction Function(CUmodule module, const std::string& name) {
  CUfunction function = nullptr;
  Check(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

std::string KernelText(const std::string& body, const std::string& declarations, int target) {
  // The body starts on line 2, unless the declarations have line breaks.
  return ".version 9.0 .target sm_" + std::to_string(target) + " .address_size 64 " + declarations +
         " .visible .entry test(.param .u64 out, .param .u64 in) {"
         " .reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<16>, %t; .reg .f32 %f<16>; .reg .f64 %fd<16>;"
         " .reg .b64 %rd<16>, %out, %in, %mine; .shared .align 16 .b8 tile[4096];"
         " ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %out;\n" +
         body + "\nret; }";
}

CUfunction Kernel(const std::string& body, const std::string& declarations) {
  return Function(Load(KernelText(body, declarations)), "test");
}

std::vector<uint32_t> RunBody(const std::string& body, Shape shape, const std::string& declarations) {
  const Buffer<uint32_t> out(shape.threads);
  Check(Launch(Kernel(body, declarations), shape, out.address, out.address));
  return out.Read();
}

CUresult StatusOfBody(const std::string& body, Shape shape) {
  const Buffer<uint32_t> out(shape.threads);
  Check(Launch(Kernel(body), shape, out.address, out.address));
  return cuCtxSynchronize();
}

SimTest::SimTest(bool strict) {
  mydevSimConfigure(kTestDevices, strict ? 1 : 0);
  Check(cuInit(0));
  for (int device = 0; device < kTestDevices; ++device) Check(cuDevicePrimaryCtxRetain(&contexts_[device], device));
  Check(cuCtxSetCurrent(contexts_[0]));
}

SimTest::~SimTest() {
  for (int device = 0; device < kTestDevices; ++device) cuDevicePrimaryCtxRelease(device);
}

}  // namespace mydev::sim
