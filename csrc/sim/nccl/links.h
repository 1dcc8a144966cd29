// Messages between the ranks of one machine, over local sockets.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/sim/nccl/operation.h"

namespace mydev::sim::nccl {

// Messages keep their order within a channel.
enum Channel : uint64_t { kGreetings, kCollectives, kSends, kReceipts, kChannelCount };

struct Message {
  Signature signature;
  std::string payload;
};

class Links {
 public:
  // Blocks until all ranks have come with the same `id`. Every wait throws once `aborted` is set.
  Links(const std::string& id, int rank, int size, const std::atomic<bool>& aborted);

  // Never blocks. A rank may post to itself.
  void Post(int peer, Channel channel, const Signature& signature, std::string_view payload);
  Message Take(int peer, Channel channel);
  // Waits until all that was posted has left.
  void Flush();

 private:
  struct Peer {
    Peer() = default;
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;
    ~Peer();
    void Close();

    int socket = -1;
    std::string outgoing;
    size_t sent = 0;
    std::string incoming;
    std::array<std::deque<Message>, kChannelCount> inbox;
  };

  void Advance(int awaited_peer);
  static void Read(Peer& peer);
  static void Write(Peer& peer);

  int rank_;
  std::vector<Peer> peers_;
  const std::atomic<bool>& aborted_;
};

}  // namespace mydev::sim::nccl
