// Requests to the launcher and the other parts, from a task. Every wait has a deadline.
#pragma once

#include <optional>
#include <vector>

#include "client/host/async_io.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

enum class StartDaemons : uint8_t { kNever, kIfRoot };

Task<LauncherChannel> ConnectToLauncher(Instance instance, StartDaemons start);

// What to wait for in order to read from a connection, and to send what it has queued.
pollfd EventsOf(const Connection& connection);

// Waits until a message may have come or the peer has closed, and meanwhile sends what is queued. Returns
// false at the deadline.
Task<bool> WhenHeard(Connection& connection, Clock::time_point deadline);

// Unset when the peer has closed. Throws kNoAnswer at the deadline.
template <class Sent, class Received>
Task<std::optional<Envelope<Received>>> Receive(Channel<Sent, Received>& channel,
                                                Clock::time_point deadline = After(kReplyLimit)) {
  while (true) {
    const bool is_heard = co_await WhenHeard(channel, deadline);
    if (auto incoming = channel.TryReceive(); incoming || channel.closed()) co_return incoming;
    if (!is_heard) channel.FailAsLate();
  }
}

// Throws the peer's Failure, and throws if it sent anything else but a T.
template <class T, class Sent, class Received>
Task<T> Expect(Channel<Sent, Received>& channel, std::vector<Fd>* fds = nullptr,
               Clock::time_point deadline = After(kReplyLimit)) {
  auto incoming = co_await Receive(channel, deadline);
  co_return channel.template Unwrap<T>(std::move(incoming), fds);
}

// One request that needs no real work, on a connection of its own.
template <class T, class Request>
Task<T> AskLauncher(Instance instance, StartDaemons start, Request request) {
  LauncherChannel launcher = co_await ConnectToLauncher(instance, start);
  launcher.Post(request);
  co_return co_await Expect<T>(launcher);
}

Task<NetworkStatus> QueryNetwork(Instance instance, StartDaemons start);

// The deadline for a request that may rightly take long, such as a cold boot on a busy host. It comes early
// if the launcher stops answering other requests.
class LongDeadline {
 public:
  LongDeadline(Instance instance, Clock::duration limit);

  // When to call Check, if the answer has still not come.
  Clock::time_point next() const;
  // Throws kNoAnswer once the wait should end.
  Task<> Check();

 private:
  Instance instance_;
  Clock::time_point limit_;
  Clock::time_point next_probe_;
};

// Receive, with a LongDeadline.
Task<std::optional<LauncherChannel::Incoming>> ReceivePatiently(const Instance& instance,
                                                                LauncherChannel& launcher,
                                                                Clock::duration limit);

}  // namespace cordon::client
