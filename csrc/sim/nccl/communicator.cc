#include "csrc/sim/nccl/communicator.h"

#include <algorithm>

#include "csrc/sim/error.h"
#include "csrc/sim/mydev_sim.h"

namespace mydev::sim::nccl {
namespace {

char* BytesBehind(const void* buffer, size_t size) {
  void* const bytes = mydevSimDeviceBytes(buffer, size);
  if (bytes == nullptr && size > 0) throw Failure(kCudaError, "a buffer was freed before its operation ran");
  return static_cast<char*>(bytes);
}

}  // namespace

Communicator::Communicator(const std::string& id, int rank, int size, int device)
    : rank(rank), size(size), device(device), links_(id, rank, size, aborted) {
  for (int peer = 0; peer < size; ++peer) links_.Post(peer, kGreetings, {}, Concat(device));
  links_.Flush();
  std::vector<std::string> devices;
  devices.reserve(size);
  for (int peer = 0; peer < size; ++peer) devices.push_back(links_.Take(peer, kGreetings).payload);
  std::ranges::sort(devices);
  if (const auto twice = std::ranges::adjacent_find(devices); twice != devices.end()) {
    throw Failure(kInvalidUsage, Concat("Duplicate GPU detected: two ranks are on device ", *twice));
  }
}

void Communicator::Run(const std::vector<Operation>& group) {
  if (aborted) return;
  try {
    // The operations of a group progress together, so all are offered before any is waited for.
    for (const Operation& operation : group) Offer(operation);
    for (const Operation& operation : group) Collect(operation);
    links_.Flush();
  } catch (const Failure& failure) {
    if (aborted) return;
    SetLastError(failure.what());
    async_error = failure.result;
    aborted.wait(false);
  }
}

void Communicator::Offer(const Operation& operation) {
  const Signature& signature = operation.signature;
  const size_t bytes = operation.InputBytes(rank, size);
  const std::string_view input(BytesBehind(operation.input, bytes), bytes);
  if (!operation.is_collective()) {
    return links_.Post(operation.peer, signature.function == Function::kSend ? kSends : kReceipts, signature, input);
  }
  for (int peer = 0; peer < size; ++peer) {
    std::string_view part = input;
    if (signature.function == Function::kReduceScatter) part = input.substr(peer * bytes / size, bytes / size);
    if (signature.function == Function::kReduce && peer != signature.root) part = {};
    links_.Post(peer, kCollectives, signature, part);
  }
}

void Communicator::Collect(const Operation& operation) {
  const Signature& signature = operation.signature;
  std::vector<std::string> parts;
  if (operation.is_collective()) {
    for (int peer = 0; peer < size; ++peer) parts.push_back(TakeMatching(peer, kCollectives, signature, signature));
  } else {
    const bool sending = signature.function == Function::kSend;
    Signature counterpart = signature;
    counterpart.function = sending ? Function::kRecv : Function::kSend;
    parts.push_back(TakeMatching(operation.peer, sending ? kReceipts : kSends, signature, counterpart));
  }
  const size_t bytes = operation.OutputBytes(rank, size);
  if (bytes == 0) return;
  char* output = BytesBehind(operation.output, bytes);
  if (signature.function >= Function::kReduce && signature.function <= Function::kReduceScatter) {
    return Combine(signature, parts, output);
  }
  for (const std::string& part : parts) output = std::ranges::copy(part, output).out;
}

std::string Communicator::TakeMatching(int peer, Channel channel, const Signature& own, const Signature& expected) {
  Message message = links_.Take(peer, channel);
  if (message.signature == expected) return std::move(message.payload);
  // So that the peer sees the mismatch too.
  links_.Flush();
  throw Failure(kInvalidUsage, Concat("rank ", rank, " called ", own.Text(), ", but rank ", peer, " called ",
                                      message.signature.Text()));
}

}  // namespace mydev::sim::nccl
