#pragma once

#include <cstddef>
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

 private:
  void* data_;
  size_t size_;
  int device_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace mydev
