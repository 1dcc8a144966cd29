// The C++ API, in the manner of c10::cuda. Programs include it as <torch_mydev/mydev.h>.
// Errors are c10::Error. A negative `device` means the current one, and a device that does not exist is an error.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>
#include <c10/core/StreamGuard.h>

#include <cstddef>
#include <utility>

namespace torch_mydev {

// Starts the engine that MYDEV_ENGINE selects, after which torch::Device("mydev:0") works like any other device.
// Calling it also keeps the linker from dropping this library. It may be called any number of times, and everything
// below but device_count() calls it.
void Init();

// Zero if the engine cannot start; Init() says why.
c10::DeviceIndex device_count() noexcept;

// Each thread has its own current device.
c10::DeviceIndex current_device();
void set_device(int device);

// Waits for all streams of the device.
void device_synchronize(int device = -1);

// Makes a device current until the end of the scope.
class MydevGuard : public c10::DeviceGuard {
 public:
  explicit MydevGuard(int device);
  explicit MydevGuard(c10::Device device);
};

// A queue of work on one device, with query() and synchronize(). It lives as long as the process.
using MydevStream = c10::Stream;
// Makes a stream and its device current until the end of the scope.
using MydevStreamGuard = c10::StreamGuard;

// Each thread has a current stream on each device, where its ops are queued. At first that is the default stream.
MydevStream getCurrentStream(int device = -1);
MydevStream getDefaultStream(int device = -1);
// Leaves the current device as it is.
void setCurrentStream(MydevStream stream);
// The next stream of a small pool, so many calls give the same stream again.
MydevStream getStreamFromPool(bool high_priority = false, int device = -1);

// A point in a stream's work. It belongs to the device where it is first recorded, and counts as done until then.
class MydevEvent {
 public:
  explicit MydevEvent(bool enable_timing = false);

  void record(MydevStream stream = getCurrentStream()) { event_.record(stream); }
  // Makes later work on `stream`, of any device, wait for this event. The host does not wait.
  void block(MydevStream stream = getCurrentStream()) const { event_.block(stream); }
  bool query() const { return event_.query(); }
  void synchronize() const { event_.synchronize(); }
  // In milliseconds. Both events must have timing enabled, and be done.
  double elapsed_time(const MydevEvent& end) const { return event_.elapsedTime(end.event_); }

 private:
  c10::Event event_;
};

// The caching allocator's figures. In each array of them, entry 0 counts blocks of every size.
c10::CachingDeviceAllocator::DeviceStats getDeviceStats(int device = -1);
void resetPeakStats(int device = -1);
void resetAccumulatedStats(int device = -1);
// The device's free and total bytes.
std::pair<size_t, size_t> getMemoryInfo(int device = -1);
// Gives back the cached memory that no tensor uses, on every device.
void emptyCache();

}  // namespace torch_mydev
