#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/protocol/messages.h"
#include "common/sys/fd.h"

namespace cordon {

struct Envelope {
  Message message;
  std::vector<Fd> fds;

  template <class T>
  T* As() {
    return std::get_if<T>(&message);
  }
};

// Messages and descriptors over a Unix stream socket. The peer may be hostile: a message is bounded in size,
// and once begun must pass within a few seconds.
class Channel {
 public:
  static constexpr size_t kMaxMessage = 16 * kMiB;

  // `peer` names the other end in errors.
  Channel(Fd socket, std::string peer, size_t max_message = kMaxMessage)
      : socket_(std::move(socket)), peer_(std::move(peer)), max_message_(max_message) {}

  int fd() const { return *socket_; }

  void Send(const Message& message, const std::vector<int>& fds = {});
  // For a peer that is free to have left.
  bool TrySend(const Message& message, const std::vector<int>& fds = {}) noexcept;
  // Empty when the peer has closed.
  std::optional<Envelope> Receive(Clock::time_point deadline = kNever);

  // Receives a T. The peer's Failure is thrown, and so is anything else.
  template <class T>
  T Expect(std::vector<Fd>* fds = nullptr, Clock::time_point deadline = kNever) {
    auto envelope = Receive(deadline);
    if (!envelope) Fail("{} has stopped", peer_);
    if (const auto* failure = envelope->As<Failure>()) throw Error(failure->message);
    if (!envelope->As<T>()) Fail("{} sent an unexpected message", peer_);
    if (fds) *fds = std::move(envelope->fds);
    return std::get<T>(std::move(envelope->message));
  }

  template <class T>
  T Ask(const Message& request, std::vector<Fd>* fds = nullptr) {
    Send(request);
    return Expect<T>(fds);
  }

 private:
  bool Fill(std::span<char> buffer, std::vector<Fd>& fds, Clock::time_point deadline);

  Fd socket_;
  std::string peer_;
  size_t max_message_;
};

std::vector<int> Borrow(const std::vector<Fd>& fds);
// One recvmsg that does not wait, and appends the descriptors that came with the bytes.
ssize_t ReceiveWithFds(int socket, std::span<char> buffer, std::vector<Fd>& fds);

}  // namespace cordon
