// For what the user should know although the work goes on.
#pragma once

#include <string>

namespace mydev {

void Warn(const std::string& message);

// The default prints to standard error.
void SetWarningHandler(void (*handler)(const std::string& message));

}  // namespace mydev
