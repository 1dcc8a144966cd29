#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace mydev {

// A range of one device's memory. Subclasses own it and give it back when they are destroyed.
class Buffer {
 public:
  Buffer(void* data, size_t size, int device) : data_(data), size_(size), device_(device) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  void* data() const { return data_; }
  size_t size() const { return size_; }
  int device() const { return device_; }

  // Raised by every op that writes the buffer. What is derived from its contents holds for one epoch.
  uint64_t write_epoch() const { return write_epoch_.load(std::memory_order_relaxed); }
  void MarkWritten() { write_epoch_.fetch_add(1, std::memory_order_relaxed); }

  // Others may write exported memory at any time, so its epoch proves nothing.
  bool exported() const { return exported_.load(std::memory_order_relaxed); }
  void MarkExported() { exported_.store(true, std::memory_order_relaxed); }

  // A place for what is derived from the contents and must die with them (packed weights). Its one user locks it.
  std::shared_ptr<void>& derived() { return derived_; }

 private:
  void* data_;
  size_t size_;
  int device_;
  std::atomic<bool> exported_ = false;
  std::atomic<uint64_t> write_epoch_ = 0;
  std::shared_ptr<void> derived_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace mydev
