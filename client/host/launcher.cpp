#include "client/host/launcher.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/advice.h"
#include "client/host/daemons.h"
#include "client/host/users.h"
#include "common/host/daemon.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kProbeInterval{3};

[[noreturn]] void FailAsLauncherLate() { Connection({}, "the launcher").FailAsLate(); }

std::string HowToJoin() {
  std::string join = fmt::format("sudo usermod -aG {} $USER, and log in again", kGroup);
  if (HasGroup(kGroup)) return join;
  return fmt::format("sudo groupadd --system {} && {} && {} && {}", kGroup, SudoCommand("down"),
                     SudoCommand("up"), join);
}

}  // namespace

Task<LauncherChannel> ConnectToLauncher(Instance instance, StartDaemons start) {
  const bool may_start = start == StartDaemons::kIfRoot && geteuid() == 0;
  Fd socket = may_start && !FindDaemon(instance, kNetplane) ? Fd() : Connect(instance.Socket(kLauncher));
  if (!socket && may_start) {
    co_await RunOffLoop([&] { Up(instance); });  // If someone else is starting them, this waits for that.
    socket = Connect(instance.Socket(kLauncher));
  }
  if (socket) co_return LauncherChannel(std::move(socket), "the launcher");
  if (errno == EAGAIN) FailAsLauncherLate();  // Its backlog is full.
  if (errno == EACCES)
    Fail(Code::kPermissionDenied, "only members of the group {} may use Cordon; join it: {}", kGroup,
         HowToJoin());
  if (errno == EMFILE) Check(-1, "connect to the launcher");
  Fail(Code::kDaemonsDown, "the daemons are not running");
}

pollfd EventsOf(const Connection& connection) {
  return {connection.closed() ? -1 : connection.fd(),
          static_cast<short>(POLLIN | (connection.unsent() > 0 ? POLLOUT : 0)), 0};
}

Task<bool> WhenHeard(Connection& connection, Clock::time_point deadline) {
  if (connection.closed()) co_return true;
  pollfd events = EventsOf(connection);
  const bool is_ready = co_await WhenReady({&events, 1}, deadline);
  connection.Flush();
  co_return is_ready;
}

// The launcher asks the netplane in turn, and must have time to say that the netplane is the one that is
// late.
Task<NetworkStatus> QueryNetwork(Instance instance, StartDaemons start) {
  LauncherChannel launcher = co_await ConnectToLauncher(instance, start);
  launcher.Post(NetworkQuery{});
  co_return co_await Expect<NetworkStatus>(launcher, nullptr, After(kReplyLimit + kProbeInterval));
}

LongDeadline::LongDeadline(Instance instance, Clock::duration limit)
    : instance_(std::move(instance)), limit_(After(limit)), next_probe_(After(kProbeInterval)) {}

Clock::time_point LongDeadline::next() const { return std::min(limit_, next_probe_); }

Task<> LongDeadline::Check() {
  if (Clock::now() >= limit_) FailAsLauncherLate();
  if (Clock::now() < next_probe_) co_return;
  try {
    co_await AskLauncher<TextReply>(instance_, StartDaemons::kNever, KeyQuery());
  } catch (const Error& error) {
    // The answer may have come meanwhile, so the caller gets one more look. A daemon that is down is no
    // reason to give up, as its children outlive it.
    if (error.code() == Code::kNoAnswer) limit_ = Clock::now();
  }
  next_probe_ = After(kProbeInterval);
}

Task<std::optional<LauncherChannel::Incoming>> ReceivePatiently(const Instance& instance,
                                                                LauncherChannel& launcher,
                                                                Clock::duration limit) {
  for (LongDeadline deadline(instance, limit);;) {
    const bool is_heard = co_await WhenHeard(launcher, deadline.next());
    if (auto incoming = launcher.TryReceive(); incoming || launcher.closed()) co_return incoming;
    if (!is_heard) co_await deadline.Check();
  }
}

}  // namespace cordon::client
