// One call of an NCCL function, and what it does to memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace mydev::sim::nccl {

// ncclResult_t
enum Result : int {
  kSuccess,
  kCudaError,
  kSystemError,
  kInternalError,
  kInvalidArgument,
  kInvalidUsage,
  kRemoteError,
  kInProgress
};

struct Failure : std::runtime_error {
  Failure(Result result, const std::string& details) : std::runtime_error(details), result(result) {}
  Result result;
};

enum class Function : int { kBroadcast, kReduce, kAllReduce, kReduceScatter, kAllGather, kSend, kRecv };

// What the ranks must agree on.
struct Signature {
  Function function;
  int type;
  int reduction;
  int root;
  uint64_t count;

  bool operator==(const Signature&) const = default;
  std::string Text() const;
};

struct Operation {
  Signature signature;
  const void* input;
  void* output;
  int peer;

  bool is_collective() const { return signature.function < Function::kSend; }
  // Of `count` elements.
  size_t PartBytes() const;
  size_t InputBytes(int rank, int size) const;
  size_t OutputBytes(int rank, int size) const;
};

// Throws for what NCCL's documentation forbids, and for buffers that are not memory of `device`.
void CheckArguments(const Operation& operation, int rank, int size, int device);

// Combines one part from each rank into `output`.
void Combine(const Signature& signature, const std::vector<std::string>& parts, void* output);

}  // namespace mydev::sim::nccl
