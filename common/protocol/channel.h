#pragma once

#include <chrono>
#include <optional>
#include <variant>
#include <vector>

#include <boost/mp11/algorithm.hpp>

#include "common/protocol/connection.h"
#include "common/protocol/replies.h"
#include "common/sys/poller.h"

namespace cordon {

// How long a part of Cordon has for a request that needs no real work.
inline constexpr std::chrono::seconds kReplyLimit{10};

// One of a set of messages, with the descriptors that came with it.
template <class Messages>
struct Envelope {
  Messages message;
  std::vector<Fd> fds;

  template <class T>
  T* As() {
    return std::get_if<T>(&message);
  }
};

// Takes a message's descriptors in the order that they were sent.
class FdQueue {
 public:
  explicit FdQueue(std::vector<Fd> fds) : fds_(std::move(fds)) {}

  Fd Take(bool is_expected = true) {
    if (!is_expected) return {};
    if (next_ == fds_.size()) Fail(Code::kProtocolError, "a message came without all its descriptors");
    return std::move(fds_[next_++]);
  }

 private:
  std::vector<Fd> fds_;
  size_t next_ = 0;
};

// One end of a conversation. `Sent` and `Received` are variants of the only messages that may pass.
template <class Sent, class Received>
class Channel : public Connection {
 public:
  using Connection::Connection;
  using Incoming = Envelope<Received>;

  // Never waits: what the socket does not take is queued for Flush. The peer is free to have gone.
  template <class T>
    requires boost::mp11::mp_contains<Sent, T>::value
  void Post(const T& message, const std::vector<int>& fds = {}) {
    PostDocument(Document::Of(message, framing()), fds);
  }

  // Never waits. Unset if no whole message has come, or the peer has closed.
  std::optional<Incoming> TryReceive() {
    auto frame = TryReceiveFrame();
    if (!frame) return std::nullopt;
    std::optional<Incoming> incoming;
    boost::mp11::mp_for_each<boost::mp11::mp_transform<boost::mp11::mp_identity, Received>>([&](auto type) {
      using T = decltype(type)::type;
      if (frame->document.template Is<T>())
        incoming.emplace(frame->document.template As<T>(), std::move(frame->fds));
    });
    if (!incoming) FailAsUnexpected();
    return incoming;
  }

  // For an event loop: flushes, and gives `handle` the next message, or nothing once the peer has closed.
  void Watch(Poller& poller, std::function<void(std::optional<Incoming>)> handle) {
    if (unsent() > 0) poller.OnWritable(fd(), [this] { Flush(); });
    poller.OnReadable(fd(), [this, handle = std::move(handle)] {
      if (auto incoming = TryReceive(); incoming || closed()) handle(std::move(incoming));
    });
  }

  // The rest wait, so they are not for an event loop.

  template <class T>
  void Send(const T& message, const std::vector<int>& fds = {}) {
    Post(message, fds);
    Flush(After(kReplyLimit));
  }

  // Unset when the peer has closed.
  std::optional<Incoming> Receive(Clock::time_point deadline = After(kReplyLimit)) {
    while (true) {
      if (auto incoming = TryReceive(); incoming || closed()) return incoming;
      if (!AwaitReadable(fd(), deadline)) FailAsLate();
    }
  }

  template <class T>
  T Expect(std::vector<Fd>* fds = nullptr, Clock::time_point deadline = After(kReplyLimit)) {
    return Unwrap<T>(Receive(deadline), fds);
  }

  template <class T, class Request>
  T Ask(const Request& request, std::vector<Fd>* fds = nullptr) {
    Send(request);
    return Expect<T>(fds);
  }

  // Throws the peer's Failure, and throws if it sent anything else but a T.
  template <class T>
  T Unwrap(std::optional<Incoming> incoming, std::vector<Fd>* fds = nullptr) const {
    if (!incoming) FailAsGone();
    if constexpr (boost::mp11::mp_contains<Received, Failure>::value) {
      if (const auto* failure = incoming->template As<Failure>()) failure->Throw();
    }
    if (!incoming->template As<T>()) FailAsUnexpected();
    if (fds) *fds = std::move(incoming->fds);
    return std::get<T>(std::move(incoming->message));
  }

  [[noreturn]] void FailAsUnexpected() const {
    Fail(Code::kProtocolError, "{} sent an unexpected message", peer());
  }
};

// For std::visit: a lambda for each message.
template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace cordon
