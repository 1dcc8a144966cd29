// Which thread some work is for, and whether that thread can still be told of its errors.
#pragma once

#include <cstdint>

namespace mydev {

struct ThreadIds {
  uint32_t own;
  uint32_t served;  // Differs while a worker, such as autograd's, runs another thread's job.
};

// By default each thread has a number of its own, and serves itself.
void SetThreadIdSource(ThreadIds (*source)());

// Makes the calling thread known until it exits.
void RegisterThread();
bool IsThreadAlive(uint32_t thread);

// The thread that the calling one is working for. Registers the caller.
uint32_t ServedThread();

}  // namespace mydev
