#include "csrc/runtime/warning.h"

#include <atomic>
#include <iostream>

namespace mydev {
namespace {

void PrintWarning(const std::string& message) { std::cerr << "mydev: " << message << '\n'; }

std::atomic<void (*)(const std::string&)> warning_handler = PrintWarning;

}  // namespace

void Warn(const std::string& message) { warning_handler.load()(message); }

void SetWarningHandler(void (*handler)(const std::string& message)) { warning_handler = handler; }

}  // namespace mydev
