#include "launcher/monitor/pool.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/text.h"
#include "common/sys/unix_socket.h"
#include "launcher/monitor/monitor.h"

namespace cordon::launcher {
namespace {

// The last subnets are for runs, whatever sandbox they need.
constexpr uint64_t kSpareSubnets = 4;
constexpr std::chrono::seconds kClaimLimit{2};

fs::path WarmFolder(const Instance& instance) { return instance.Runtime() / "warm"; }

bool AreSubnetsShort(const Instance& instance) {
  return ConnectToNetplane(instance).Ask<NetworkStatus>(NetworkQuery{}).free_subnets <= kSpareSubnets;
}

// Whoever removes a standby's name has claimed it. No descriptor if another was quicker, or if it does not
// listen yet.
Fd Claim(const fs::path& address) {
  Fd standby = Connect(address);
  return standby && unlink(address.c_str()) == 0 ? std::move(standby) : Fd();
}

// A process that is killed takes a while to end, and a frozen runtime does not notice when its Sentry does.
class HealthCheck {
 public:
  explicit HealthCheck(const std::vector<pid_t>& pids) {
    for (const pid_t pid : pids) {
      exits_.push_back(OpenPidfd(pid));
      statuses_.push_back(Open(fmt::format("/proc/{}/status", pid), O_RDONLY));
    }
  }

  std::vector<int> exits() const { return Borrow(exits_); }

  // Whether none has ended, is stopped, or has a signal on its way.
  bool Passes() const {
    return std::ranges::all_of(statuses_, [](const Fd& file) {
      std::array<char, 4096> text{};
      const std::string_view status(text.data(), std::max<ssize_t>(read(*file, text.data(), text.size()), 0));
      const size_t pending = status.find("\nShdPnd:\t");
      if (pending == std::string_view::npos || status.contains("\nState:\tT") ||
          status.contains("\nState:\tZ"))
        return false;
      constexpr uint64_t kFatal = (1U << (SIGKILL - 1)) | (1U << (SIGSTOP - 1)) | (1U << (SIGTERM - 1));
      return (std::strtoull(&text.at(pending + 9), nullptr, 16) & kFatal) == 0;
    });
  }

 private:
  std::vector<Fd> exits_;
  std::vector<Fd> statuses_;
};

// A RunRequest, with the caller's socket as its last descriptor. Unset if the fork server, or any part of the
// slot, goes first.
std::optional<ClientConnection::Incoming> AwaitRequest(const fs::path& address, Slot& slot, int fork_server) {
  const HealthCheck health(slot.VitalProcesses());
  const Fd listener = Listen(address);
  const OnExit unlist([&] { unlink(address.c_str()); });
  WriteAll(fork_server, "!", "to the fork server");

  std::vector<int> fds = health.exits();
  fds.insert(fds.end(), {fork_server, *listener});
  while (AwaitReadable(fds) == *listener) {
    ClientConnection claimer(Accept(*listener), "the launcher");
    auto submission = claimer.Receive();
    if (!submission) continue;  // It lost the race for us.
    if (!submission->As<RunRequest>() || !health.Passes()) break;
    claimer.Send(Ok{});
    slot.sandbox->Freeze(false);
    return submission;
  }
  return std::nullopt;
}

}  // namespace

void StandBy(const Context& context, const Blueprint& blueprint, Fd fork_server) {
  if (AreSubnetsShort(context.instance)) return;
  MakeFolder(WarmFolder(context.instance), 0700);
  Slot slot(context, blueprint, nullptr);
  slot.WarmUp(blueprint.spec);
  slot.sandbox->PrepareToFreeze();
  slot.sandbox->Freeze(true);
  const fs::path address =
      WarmFolder(context.instance) / fmt::format("{}.{}", getpid(), blueprint.KindName());
  auto handed = AwaitRequest(address, slot, *fork_server);
  fork_server = {};
  if (!handed) return;

  ClientConnection client(std::move(handed->fds.back()), "the client");
  try {
    Submission submission(client, std::move(*handed->As<RunRequest>()), std::move(handed->fds));
    Monitor(context, slot, submission, true).Run();
  } catch (const std::exception& error) {
    client.Post(Failure::Of(error));
  }
}

bool HandOver(const Instance& instance, const std::string& kind, const Submission& submission) {
  std::vector<int> fds = submission.Descriptors();
  fds.push_back(submission.client.fd());
  std::error_code absent;
  for (const fs::path& address : fs::directory_iterator(WarmFolder(instance), absent)) {
    if (address.extension() != "." + kind) continue;
    LauncherChannel standby(Claim(address), "a warm sandbox");
    if (standby.fd() < 0) continue;
    const Fd monitor = TryOpenPidfd(PeerCredentials(standby.fd()).pid);
    try {
      const auto deadline = After(kClaimLimit);
      standby.Post(submission.request, fds);
      standby.Flush(deadline);
      standby.Expect<Ok>(nullptr, deadline);
      return true;
    } catch (const Error& error) {
      if (error.code() == Code::kInvalidInput) throw;
      // A late one must not wake up and take the request after all. One that has refused it ends by itself.
      if (error.code() == Code::kNoAnswer) SendSignal(*monitor, SIGKILL);
    }
  }
  return false;
}

void FreeSubnetIfShort(const Context& context) {
  const Instance& instance = context.instance;
  if (CountStandingBy(instance) <= context.config.warm || !AreSubnetsShort(instance)) return;
  for (const fs::path& address : fs::directory_iterator(WarmFolder(instance))) {
    LauncherChannel standby(Claim(address), "a warm sandbox");
    if (standby.fd() < 0) continue;
    const Fd monitor = TryOpenPidfd(PeerCredentials(standby.fd()).pid);
    standby.Post(Shutdown{});
    if (monitor) AwaitReadable(*monitor, After(kReplyLimit));
    return;
  }
}

size_t CountStandingBy(const Instance& instance) {
  std::error_code absent;
  return std::distance(fs::directory_iterator(WarmFolder(instance), absent), {});
}

void ForgetDeadStandbys(const Instance& instance) {
  std::error_code absent;
  for (const fs::path& address : fs::directory_iterator(WarmFolder(instance), absent)) {
    if (!fs::exists(instance.Registry() / address.stem())) fs::remove(address);
  }
}

void ForgetStandbys(const Instance& instance) { fs::remove_all(WarmFolder(instance)); }

}  // namespace cordon::launcher
