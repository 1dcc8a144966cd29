#include "csrc/runtime/runtime.h"

#include <atomic>
#include <utility>

#include "csrc/runtime/fork.h"

namespace mydev {
namespace {

std::atomic<Engine*> installed_engine = nullptr;
const Settings* installed_settings = nullptr;

thread_local std::string_view current_op_name;

}  // namespace

void InstallEngine(std::unique_ptr<Engine> engine, const Settings& settings) {
  if (!engine->traits().host_memory) ForbidEngineAfterFork();
  installed_settings = new Settings(settings);
  installed_engine.store(engine.release(), std::memory_order_release);
}

bool IsStarted() { return installed_engine.load(std::memory_order_acquire) != nullptr; }
Engine& GetEngine() { return *installed_engine.load(std::memory_order_acquire); }
const Settings& GetSettings() { return *installed_settings; }

OpNameScope::OpNameScope(std::string_view name) : outermost_(current_op_name.empty()) {
  if (outermost_) current_op_name = name;
}

OpNameScope::~OpNameScope() {
  if (outermost_) current_op_name = {};
}

std::string_view CurrentOpName() { return current_op_name; }

}  // namespace mydev
