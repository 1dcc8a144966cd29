// Copies and fills, as synchronous or asynchronous as the driver documents and no more.
#include <algorithm>
#include <cstring>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

// What a call says about one end of a copy.
enum class Side : uint8_t { kHost, kDevice, kEither };

struct Range {
  // Looks again when the work runs, since a graph may outlive the memory.
  char* Bytes() const {
    if (pageable) return reinterpret_cast<char*>(address);
    const Allocation* const allocation = TheDriver().memory.Find(address);
    if (allocation == nullptr || !allocation->Holds(address, size))
      Fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy or fill uses freed memory at ", Hex(address));
    return allocation->host + (address - allocation->base);
  }

  uint64_t address;
  size_t size;
  bool on_host;
  bool pageable;
};

Range Locate(uint64_t address, size_t size, Side side) {
  const AddressSpace& memory = TheDriver().memory;
  const Allocation* const allocation = memory.Find(address);
  if (allocation == nullptr && side != Side::kDevice && address != 0 && address < kSharedWindow)
    return {address, size, true, true};
  if (allocation == nullptr || !allocation->Holds(address, size)) {
    Fail(CUDA_ERROR_INVALID_VALUE, size, " bytes at ", Hex(address), " are not within one allocation (",
         memory.DescribeNearest(address), ")");
  }
  Expect(side != Side::kHost || allocation->on_host(), "expected a host pointer, but got device memory");
  return {address, size, allocation->on_host(), false};
}

// A call without a stream is the synchronous form.
CUresult Copy(uint64_t to_address, Side to_side, uint64_t from_address, Side from_side, size_t size,
              std::optional<CUstream> handle) {
  return Api([&] {
    CurrentContext();
    Stream& stream = StreamOf(handle.value_or(nullptr));
    if (size == 0) return;
    const Range to = Locate(to_address, size, to_side);
    const Range from = Locate(from_address, size, from_side);
    const Work copy = [=] { std::memmove(to.Bytes(), from.Bytes(), size); };
    if (stream.capture) return Submit(stream, copy);
    if (from.pageable && !to.on_host) {
      // The source may be reused as soon as the call returns, which can be before the data has landed.
      if (!TheDriver().strict) return Submit(stream, copy);
      if (!handle) RunUpTo(stream.End());
      return Submit(stream, [to, staged = std::vector(from.Bytes(), from.Bytes() + size)] {
        std::ranges::copy(staged, to.Bytes());
      });
    }
    Submit(stream, copy);
    if (to.pageable || (to.on_host && from.on_host) || (!handle && (to.on_host || from.on_host))) {
      RunUpTo(stream.End());
      ThrowIfFaulted(stream.device);
    }
  });
}

CUresult CopyBetweenPeers(uint64_t to, CUcontext to_context, uint64_t from, CUcontext from_context, size_t size,
                          std::optional<CUstream> handle) {
  const CUresult contexts = Api([&] {
    ContextOf(to_context);
    ContextOf(from_context);
    if (const auto& capture = StreamOf(handle.value_or(nullptr)).capture)
      BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuMemcpyPeerAsync");
  });
  return contexts != CUDA_SUCCESS ? contexts : Copy(to, Side::kDevice, from, Side::kDevice, size, handle);
}

template <class T>
CUresult Fill(uint64_t address, T value, size_t count, std::optional<CUstream> handle) {
  return Api([&] {
    CurrentContext();
    Stream& stream = StreamOf(handle.value_or(nullptr));
    if (count == 0) return;
    Expect(address % sizeof(T) == 0 && count <= SIZE_MAX / sizeof(T), "the fill is misaligned or too large");
    const Range range = Locate(address, count * sizeof(T), Side::kDevice);
    Submit(stream, [=] { std::fill_n(reinterpret_cast<T*>(range.Bytes()), count, value); });
    if (!handle && range.on_host) RunUpTo(stream.End());
  });
}

uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return Copy(to, Side::kEither, from, Side::kEither, size, std::nullopt);
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return Copy(to, Side::kEither, from, Side::kEither, size, stream);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return Copy(to, Side::kDevice, AddressOf(from), Side::kHost, size, std::nullopt);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return Copy(to, Side::kDevice, AddressOf(from), Side::kHost, size, stream);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return Copy(AddressOf(to), Side::kHost, from, Side::kDevice, size, std::nullopt);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return Copy(AddressOf(to), Side::kHost, from, Side::kDevice, size, stream);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return Copy(to, Side::kDevice, from, Side::kDevice, size, std::nullopt);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return Copy(to, Side::kDevice, from, Side::kDevice, size, stream);
}
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
  return CopyBetweenPeers(to, to_context, from, from_context, size, std::nullopt);
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream) {
  return CopyBetweenPeers(to, to_context, from, from_context, size, stream);
}

CUresult cuMemsetD8(CUdeviceptr address, uint8_t value, size_t count) {
  return Fill(address, value, count, std::nullopt);
}
CUresult cuMemsetD16(CUdeviceptr address, uint16_t value, size_t count) {
  return Fill(address, value, count, std::nullopt);
}
CUresult cuMemsetD32(CUdeviceptr address, uint32_t value, size_t count) {
  return Fill(address, value, count, std::nullopt);
}
CUresult cuMemsetD8Async(CUdeviceptr address, uint8_t value, size_t count, CUstream stream) {
  return Fill(address, value, count, stream);
}
CUresult cuMemsetD16Async(CUdeviceptr address, uint16_t value, size_t count, CUstream stream) {
  return Fill(address, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr address, uint32_t value, size_t count, CUstream stream) {
  return Fill(address, value, count, stream);
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
