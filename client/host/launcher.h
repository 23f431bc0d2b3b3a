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
Task<bool> WhenReadableOrClosed(Connection& connection, Clock::time_point deadline);

// Unset when the peer has closed. Throws kNoAnswer at the deadline.
template <class Sent, class Received>
Task<std::optional<Envelope<Received>>> Receive(Channel<Sent, Received>& channel,
                                                Clock::time_point deadline = After(kReplyLimit)) {
  while (true) {
    const bool is_heard = co_await WhenReadableOrClosed(channel, deadline);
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

// How long the launcher has for a request. Among hundreds of booting sandboxes, even a simple one can take
// far longer than kReplyLimit.
inline constexpr std::chrono::minutes kLauncherLimit{2};

// The deadline for an answer from the launcher. It is long, as the host may only be busy, and comes early if
// the daemon is seen to be stopped.
class LauncherDeadline {
 public:
  explicit LauncherDeadline(const Connection& launcher, Clock::duration limit = kLauncherLimit);

  // When to call HasPassed, if the answer has still not come.
  Clock::time_point next() const;
  bool HasPassed();

 private:
  pid_t daemon_;
  Clock::time_point limit_;
  Clock::time_point last_check_ = Clock::now();
  Clock::time_point seen_running_ = last_check_;
};

// Receive, with a LauncherDeadline.
Task<std::optional<LauncherChannel::Incoming>> ReceiveFromLauncher(LauncherChannel& launcher,
                                                                   Clock::duration limit = kLauncherLimit);

// One request, on a connection of its own.
template <class T, class Request>
Task<T> AskLauncher(Instance instance, StartDaemons start, Request request, std::vector<Fd>* fds = nullptr,
                    Clock::duration limit = kLauncherLimit) {
  LauncherChannel launcher = co_await ConnectToLauncher(instance, start);
  launcher.Post(request);
  auto answer = co_await ReceiveFromLauncher(launcher, limit);
  co_return launcher.Unwrap<T>(std::move(answer), fds);
}

Task<NetworkStatus> QueryNetwork(Instance instance, StartDaemons start);

}  // namespace cordon::client
