// PyTorch's devices and streams to and from the runtime's.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include "csrc/runtime/stream.h"
#include "torch_ext/bridge/devices.h"

namespace torch_mydev {

// Starts the engine, and throws unless the device exists. A negative index means the current device.
int ResolveDeviceIndex(int index);

// The same, but it starts the engine only to report an error.
int PeekDeviceIndex(int index);

// Zero if the engine cannot start.
int AvailableDeviceCount() noexcept;

inline c10::Stream ToTorchStream(mydev::Stream stream) {
  return c10::Stream(c10::Stream::UNSAFE, bridge::ToAtenDevice(stream.device), stream.id);
}

// Throws for a stream of another device type.
mydev::Stream FromTorchStream(c10::Stream stream);

}  // namespace torch_mydev
