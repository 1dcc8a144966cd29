// The C++ entry point. After Init(), torch::Device("mydev:0") works like any other device.
#pragma once

namespace torch_mydev {

// Starts the engine that MYDEV_ENGINE selects, and throws c10::Error if it cannot. Calling it also keeps the linker
// from dropping this library. It may be called any number of times.
void Init();

}  // namespace torch_mydev
