#include "csrc/sim/nccl/links.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "csrc/sim/error.h"

namespace mydev::sim::nccl {
namespace {

constexpr int kPollMilliseconds = 20;

struct Header {
  Signature signature;
  Channel channel;
  uint64_t payload_bytes;
};

int CheckSystemCall(const char* name, ssize_t result) {
  if (result < 0) throw Failure(kSystemError, Concat(name, ": ", std::strerror(errno)));
  return static_cast<int>(result);
}

// An abstract name, which leaves no file behind.
struct Address : sockaddr_un {
  Address(const std::string& id, int rank) : sockaddr_un{AF_UNIX, {}} {
    Concat(id, "/", rank).copy(sun_path + 1, sizeof(sun_path) - 2);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(this); }
};

int NewSocket() { return CheckSystemCall("socket", socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

}  // namespace

Links::Peer::~Peer() { Close(); }

void Links::Peer::Close() {
  if (socket >= 0) close(socket);
  socket = -1;
}

Links::Links(const std::string& id, int rank, int size, const std::atomic<bool>& aborted)
    : rank_(rank), peers_(size), aborted_(aborted) {
  Peer listener;
  listener.socket = NewSocket();
  if (bind(listener.socket, Address(id, rank).get(), sizeof(Address)) != 0) {
    throw Failure(kInvalidUsage, Concat("rank ", rank, " was given twice"));
  }
  CheckSystemCall("listen", listen(listener.socket, size));
  for (int lower = 0; lower < rank; ++lower) {
    const int link = peers_[lower].socket = NewSocket();
    while (connect(link, Address(id, lower).get(), sizeof(Address)) != 0) {
      if (errno != ECONNREFUSED && errno != EINTR) CheckSystemCall("connect", -1);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    CheckSystemCall("send", send(link, &rank, sizeof(rank), MSG_NOSIGNAL));
  }
  for (int higher = rank + 1; higher < size; ++higher) {
    Peer caller;
    caller.socket =
        CheckSystemCall("accept", TEMP_FAILURE_RETRY(accept4(listener.socket, nullptr, nullptr, SOCK_CLOEXEC)));
    int its_rank = 0;
    CheckSystemCall("recv", TEMP_FAILURE_RETRY(recv(caller.socket, &its_rank, sizeof(its_rank), MSG_WAITALL)));
    if (its_rank <= rank || its_rank >= size) throw Failure(kInvalidUsage, "the ranks disagree about nranks");
    std::swap(peers_[its_rank].socket, caller.socket);
  }
}

void Links::Post(int peer, Channel channel, const Signature& signature, std::string_view payload) {
  if (peer == rank_) return peers_[peer].inbox[channel].push_back({signature, std::string(payload)});
  const Header header{signature, channel, payload.size()};
  peers_[peer].outgoing.append(reinterpret_cast<const char*>(&header), sizeof(header)).append(payload);
}

Message Links::Take(int peer, Channel channel) {
  std::deque<Message>& inbox = peers_[peer].inbox[channel];
  while (inbox.empty()) Advance(peer);
  Message message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

void Links::Flush() {
  for (size_t peer = 0; peer < peers_.size(); ++peer) {
    while (!peers_[peer].outgoing.empty()) Advance(static_cast<int>(peer));
  }
}

void Links::Advance(int awaited_peer) {
  if (aborted_) throw Failure(kInvalidUsage, "the communicator was aborted");
  if (awaited_peer == rank_) throw Failure(kInvalidUsage, "a rank that sends to itself must receive in the same group");
  if (peers_[awaited_peer].socket < 0) throw Failure(kRemoteError, Concat("rank ", awaited_peer, " has gone"));
  std::vector<pollfd> sockets;
  sockets.reserve(peers_.size());
  for (const Peer& peer : peers_) {
    sockets.push_back({peer.socket, static_cast<int16_t>(peer.outgoing.empty() ? POLLIN : POLLIN | POLLOUT), 0});
  }
  poll(sockets.data(), sockets.size(), kPollMilliseconds);
  for (size_t i = 0; i < sockets.size(); ++i) {
    if ((sockets[i].revents & POLLOUT) != 0) Write(peers_[i]);
    if ((sockets[i].revents & ~POLLOUT) != 0) Read(peers_[i]);
  }
}

void Links::Write(Peer& peer) {
  const ssize_t count = send(peer.socket, peer.outgoing.data() + peer.sent, peer.outgoing.size() - peer.sent,
                             MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) peer.sent += count;
  if (peer.sent < peer.outgoing.size()) return;
  peer.outgoing.clear();
  peer.sent = 0;
}

void Links::Read(Peer& peer) {
  std::array<char, 1 << 16> chunk;
  const ssize_t count = recv(peer.socket, chunk.data(), chunk.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) return peer.Close();
  peer.incoming.append(chunk.data(), count);
  for (Header header{}; peer.incoming.size() >= sizeof(header);) {
    std::memcpy(&header, peer.incoming.data(), sizeof(header));
    if (peer.incoming.size() < sizeof(header) + header.payload_bytes) return;
    peer.inbox[header.channel].push_back(
        {header.signature, peer.incoming.substr(sizeof(header), header.payload_bytes)});
    peer.incoming.erase(0, sizeof(header) + header.payload_bytes);
  }
}

}  // namespace mydev::sim::nccl
