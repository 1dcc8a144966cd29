// Start-up, the lock, and the simulator's own exports.
#include "csrc/sim/driver/driver.h"

#include <pthread.h>

#include <atomic>
#include <cctype>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "csrc/sim/driver/entry_points.h"
#include "csrc/sim/mydev_sim.h"

namespace mydev::sim {
namespace {

constexpr int kMaxDevices = 64;

// Never destroyed, since other libraries' static destructors and threads may still call the driver.
std::mutex& TheLock() {
  static auto& lock = *new std::mutex;
  return lock;
}

std::optional<int> configured_device_count;
std::atomic<bool> in_forked_child = false;
thread_local bool in_host_function = false;
thread_local std::array<char, 16384> last_error{};

CUresult Report(CUresult code, std::string_view details) {
  last_error[details.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return code;
}

CUresult Locked(const std::function<void()>& body, bool needs_init) {
  if (in_forked_child)
    return Report(CUDA_ERROR_NOT_INITIALIZED, "the driver cannot be used in a child forked after cuInit");
  if (in_host_function) return Report(CUDA_ERROR_NOT_PERMITTED, "a host function may not call the driver");
  try {
    const std::lock_guard lock(TheLock());
    if (needs_init && TheDriver().contexts.empty())
      return Report(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    body();
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    return Report(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return Report(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return Report(CUDA_ERROR_UNKNOWN, error.what());
  } catch (...) {
    return Report(CUDA_ERROR_UNKNOWN, "a host function threw an exception");
  }
}

// In lower case, without the blanks around it.
std::string ReadSettingText(const char* name) {
  const char* const given = std::getenv(name);
  std::string text = given == nullptr ? "" : given;
  constexpr char kBlanks[] = " \t\n\v\f\r";
  text.erase(text.find_last_not_of(kBlanks) + 1).erase(0, text.find_first_not_of(kBlanks));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

int ParseSetting(const char* name, std::string_view text, int fallback, int lowest, int highest) {
  if (text.empty()) return fallback;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
    Fail(CUDA_ERROR_INVALID_VALUE, name, " is '", ReadSettingText(name), "'; set it to a number from ", lowest, " to ",
         highest);
  }
  return value;
}

int ReadDeviceCount() {
  return ParseSetting("MYDEV_DEVICE_COUNT", ReadSettingText("MYDEV_DEVICE_COUNT"), 1, 1, kMaxDevices);
}

// 86, or as NVIDIA's and PyTorch's tools write it: 8.6, sm_86, sm86 or compute_86.
int ReadArchitecture() {
  std::string text = ReadSettingText("MYDEV_SIM_ARCH");
  for (const std::string_view prefix : {"sm_", "sm", "compute_"}) {
    if (text.starts_with(prefix) && text != prefix) text.erase(0, prefix.size());
  }
  if (text.size() > 2 && text[text.size() - 2] == '.') text.erase(text.size() - 2, 1);
  return ParseSetting("MYDEV_SIM_ARCH", text, 80, 75, 129);
}

bool ReadStrict() {
  const std::string text = ReadSettingText("MYDEV_SIM_STRICT");
  if (text == "true" || text == "on" || text == "yes") return true;
  if (text == "false" || text == "off" || text == "no") return false;
  return ParseSetting("MYDEV_SIM_STRICT", text, 0, 0, 1) == 1;
}

void Initialize() {
  Driver& driver = TheDriver();
  if (!driver.contexts.empty()) return;
  driver.architecture = ReadArchitecture();
  const int count = configured_device_count ? *configured_device_count : ReadDeviceCount();
  if (count < 1 || count > kMaxDevices)
    Fail(CUDA_ERROR_INVALID_VALUE, "the device count is ", count, "; it must be from 1 to ", kMaxDevices);
  if (!configured_device_count) driver.strict = ReadStrict();
  driver.contexts.resize(count);
  for (int device = 0; device < count; ++device) {
    Context& context = driver.contexts[device];
    context.legacy_stream = std::make_shared<Stream>();
    context.device = context.legacy_stream->device = device;
    context.legacy_stream->is_legacy = true;
  }
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
}

}  // namespace

Driver& TheDriver() {
  static Driver& driver = *new Driver;
  return driver;
}

CUresult Enter(const std::function<void()>& body) { return Locked(body, true); }

int NotSupported(const char* symbol) {
  return Report(CUDA_ERROR_NOT_SUPPORTED, Concat("the simulator lacks ", symbol));
}

void RunHostFunction(CUhostFn function, void* data) {
  struct Flag {
    Flag() { in_host_function = true; }
    ~Flag() { in_host_function = false; }
  } const flag;
  function(data);
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuInit(unsigned flags) {
  return Locked(
      [&] {
        Expect(flags == 0, "cuInit takes no flags");
        Initialize();
      },
      false);
}

CUresult cuDriverGetVersion(int* version) {
  return Locked([&] { Out(version) = kDriverVersion; }, false);
}

void mydevSimConfigure(int device_count, int strict) {
  Locked(
      [&] {
        RunAllWork(std::nullopt);
        configured_device_count = device_count;
        TheDriver().strict = strict != 0;
      },
      false);
}

const char* mydevSimLastError() { return last_error.data(); }

int mydevSimBeginReport() {
  const CUresult result = Locked(
      [] {
        Expect(!TheDriver().report, "a report is being made already");
        RunAllWork(std::nullopt);
        TheDriver().report.emplace();
      },
      false);
  return result == CUDA_SUCCESS ? 1 : 0;
}

const char* mydevSimEndReport() {
  static std::string& text = *new std::string;
  Locked(
      [] {
        RunAllWork(std::nullopt);
        text = std::exchange(TheDriver().report, std::nullopt).value_or("");
      },
      false);
  return text.c_str();
}

void* mydevSimDeviceBytes(const void* address, size_t size) {
  // A host function runs under the lock.
  const auto start = reinterpret_cast<uintptr_t>(address);
  const Allocation* const allocation = in_host_function ? TheDriver().memory.Find(start) : nullptr;
  if (allocation == nullptr || !allocation->Holds(start, size)) return nullptr;
  return allocation->host + (start - allocation->base);
}

int mydevSimCounter(int index, const char** name, unsigned long long* value) {
  if (index < 0 || index >= kCounterCount) return 0;
  const CUresult result = Locked(
      [&] {
        if (name != nullptr) *name = kCounterNames[index];
        if (value != nullptr) *value = TheDriver().counters[index];
      },
      false);
  return result == CUDA_SUCCESS ? 1 : 0;
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
