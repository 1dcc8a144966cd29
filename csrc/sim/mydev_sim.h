// What libmydev_sim.so exports beside the CUDA driver API.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Replaces MYDEV_DEVICE_COUNT and MYDEV_SIM_STRICT. The count is fixed by the first successful cuInit; a later change
// of `strict` applies to modules loaded and work submitted from then on.
void mydevSimConfigure(int device_count, int strict);

// Details of the calling thread's last failed call, which may be a kernel's sticky fault; "" if there is none.
const char* mydevSimLastError(void);

// Reads one of the running totals. Returns 0 when `index` is past the last one.
int mydevSimCounter(int index, const char** name, unsigned long long* value);  // NOLINT(google-runtime-int)

// Both first run the work that is pending. In between, every launch is counted by source line. Begin returns 0 if a
// report is being made already.
int mydevSimBeginReport(void);
// The text lasts until the next call. Its lines have fields separated by tabs, and the last row of a launch is its
// total:
//   launch, grid x y z, block x y z, shared bytes, kernel
//   line, bytes read, distinct ones, bytes written, distinct ones, bytes used, bank conflicts, registers, source
const char* mydevSimEndReport(void);

// For a stand-in library whose "kernels" are host functions, and only within one: the bytes behind a device address.
// Null unless the range lies in one live allocation.
void* mydevSimDeviceBytes(const void* address, size_t size);

// For the same: whether a graph that has not been destroyed would call a host function with this argument.
int mydevSimIsInGraph(const void* data);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
