#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "common/base/units.h"
#include "common/protocol/document.h"
#include "common/sys/fd.h"

namespace cordon {

// Documents and descriptors over a Unix stream socket, each after its length. The peer may be hostile or
// stopped, so both directions are bounded, and only the calls that take a deadline ever wait.
class Connection {
 public:
  static constexpr size_t kMaxMessage = 16 * kMiB;

  struct Frame {
    Document document;
    std::vector<Fd> fds;
  };

  // `peer` names the other end in errors. A peer that sends version 1 is answered in it.
  Connection(Fd socket, std::string peer, size_t max_received = kMaxMessage,
             Framing framing = Framing::kCurrent)
      : socket_(std::move(socket)), peer_(std::move(peer)), max_received_(max_received), framing_(framing) {}

  int fd() const { return *socket_; }
  const std::string& peer() const { return peer_; }
  Framing framing() const { return framing_; }
  // Whether a read has found the end.
  bool closed() const { return closed_; }
  // The bytes that wait for the socket to be writable.
  size_t unsent() const { return unsent_; }

  // Sends what the socket takes now. What is for a peer that has gone is dropped.
  void Flush();
  // Sends everything. Throws if the peer has gone, or misses the deadline.
  void Flush(Clock::time_point deadline);

  [[noreturn]] void FailAsGone() const;
  [[noreturn]] void FailAsLate() const;

 protected:
  // Throws if the peer has fallen too far behind.
  void PostDocument(Document document, const std::vector<int>& fds);
  // Unset if no whole frame has come yet, or the peer has closed.
  std::optional<Frame> TryReceiveFrame();

 private:
  struct Outgoing {
    std::string bytes;
    size_t sent = 0;
    std::vector<Fd> fds;
  };

  // Returns whether all of it has gone out.
  bool Write(Outgoing& frame, const std::vector<int>& fds);
  // Returns whether `incoming_` has reached `size` bytes.
  bool Fill(size_t size);

  Fd socket_;
  std::string peer_;
  size_t max_received_;
  Framing framing_;
  std::deque<Outgoing> outgoing_;
  size_t unsent_ = 0;
  std::string incoming_;
  std::vector<Fd> incoming_fds_;
  bool closed_ = false;
  bool broken_ = false;  // A write has failed.
};

}  // namespace cordon
