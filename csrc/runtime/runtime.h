// The process's one engine. Apart from IsStarted(), the runtime may be used only after Start() (csrc/startup.h).
#pragma once

#include <memory>
#include <string_view>

#include "csrc/core/settings.h"
#include "csrc/runtime/engine.h"

namespace mydev {

// Called once, by Start(). The engine is never destroyed: nothing may reach a driver from a static destructor.
void InstallEngine(std::unique_ptr<Engine> engine, const Settings& settings);

bool IsStarted();
Engine& GetEngine();
const Settings& GetSettings();

// Names the work that this thread is doing, for errors and profiles. The outermost scope wins, as it is nearest to
// what the user called. `name` must outlive the scope.
class OpNameScope {
 public:
  explicit OpNameScope(std::string_view name);
  OpNameScope(const OpNameScope&) = delete;
  OpNameScope& operator=(const OpNameScope&) = delete;
  ~OpNameScope();

 private:
  bool outermost_;
};

// Empty outside any scope.
std::string_view CurrentOpName();

}  // namespace mydev
