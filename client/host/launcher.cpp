#include "client/host/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/host/advice.h"
#include "client/host/daemons.h"
#include "client/host/users.h"
#include "common/base/text.h"
#include "common/host/daemon.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kCheckInterval{1};

// By a signal or a debugger. False if /proc does not show the process.
bool IsStopped(pid_t pid) {
  std::array<char, 512> status{};
  const Fd file(open(fmt::format("/proc/{}/status", pid).c_str(), O_RDONLY | O_CLOEXEC));
  return read(*file, status.data(), status.size() - 1) > 0 &&
         Lowercase(status.data()).contains("\nstate:\tt");
}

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
  if (errno == EAGAIN) Connection({}, "the launcher").FailAsLate();  // Its backlog is full.
  if (errno == EACCES) {
    Fail(Code::kPermissionDenied, "only members of the group {} may use Cordon; join it: {}", kGroup,
         HowToJoin());
  }
  if (errno == EMFILE) Check(-1, "connect to the launcher");
  Fail(Code::kDaemonsDown, "the daemons are not running");
}

pollfd EventsOf(const Connection& connection) {
  return {connection.closed() ? -1 : connection.fd(),
          static_cast<short>(POLLIN | (connection.unsent() > 0 ? POLLOUT : 0)), 0};
}

Task<bool> WhenReadableOrClosed(Connection& connection, Clock::time_point deadline) {
  if (connection.closed()) co_return true;
  pollfd events = EventsOf(connection);
  const bool is_ready = co_await WhenReady({&events, 1}, deadline);
  connection.Flush();
  co_return is_ready;
}

LauncherDeadline::LauncherDeadline(const Connection& launcher, Clock::duration limit)
    : daemon_(PeerCredentials(launcher.fd()).pid), limit_(After(limit)) {}

Clock::time_point LauncherDeadline::next() const { return std::min(limit_, last_check_ + kCheckInterval); }

bool LauncherDeadline::HasPassed() {
  if (Clock::now() < next()) return false;
  last_check_ = Clock::now();
  if (!IsStopped(daemon_)) seen_running_ = last_check_;
  return last_check_ >= std::min(limit_, seen_running_ + kReplyLimit);
}

Task<std::optional<LauncherChannel::Incoming>> ReceiveFromLauncher(LauncherChannel& launcher,
                                                                   Clock::duration limit) {
  for (LauncherDeadline deadline(launcher, limit);;) {
    co_await WhenReadableOrClosed(launcher, deadline.next());
    if (auto incoming = launcher.TryReceive(); incoming || launcher.closed()) co_return incoming;
    if (deadline.HasPassed()) launcher.FailAsLate();
  }
}

Task<NetworkStatus> QueryNetwork(Instance instance, StartDaemons start) {
  return AskLauncher<NetworkStatus>(std::move(instance), start, NetworkQuery());
}

}  // namespace cordon::client
