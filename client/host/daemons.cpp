#include "client/host/daemons.h"

#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "client/host/advice.h"
#include "client/host/tools.h"
#include "common/host/daemon.h"
#include "common/host/requirements.h"
#include "common/protocol/launcher.h"

namespace cordon::client {
namespace {

constexpr std::chrono::minutes kDaemonStartLimit{1};
constexpr std::chrono::minutes kDaemonStopLimit{2};

void RequireRoot(std::string_view command) {
  if (geteuid() != 0)
    Fail(Code::kPermissionDenied, "only root can start or stop the daemons: {}", SudoCommand(command));
}

// Held while starting or stopping, since many first runs may come at once.
Fd LockDaemons(const Instance& instance) {
  instance.MakeFolders();
  Fd lock = Open(instance.LockFile("up"), O_RDWR | O_CREAT, 0600);
  for (const auto deadline = After(kDaemonStopLimit); flock(*lock, LOCK_EX | LOCK_NB) < 0;) {
    if (errno != EWOULDBLOCK) Check(-1, "lock {}", instance.LockFile("up").native());
    if (Clock::now() > deadline)
      Fail(Code::kNoAnswer, "another `cordon up` or `cordon down` has not finished; end it, and try again");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return lock;
}

void StartDaemon(const Instance& instance, std::string_view name) {
  if (FindDaemon(instance, name)) return;
  Pipe status = MakePipe();
  const std::string unit = fmt::format("cordon-{}.service", name);
  const bool is_service = instance.dir.empty() && fs::exists("/run/systemd/system") &&
                          fs::exists(SiblingProgram("../systemd/system/" + unit));
  const Fd log = is_service ? Fd() : Open(instance.LogFile(name), O_WRONLY | O_CREAT | O_APPEND, 0600);
  Tool tool{.descriptors = {kDevNull, *status.write, log ? *log : *status.write}, .has_own_session = true};
  tool.path =
      is_service ? host::FindTool("systemctl", "systemd") : SiblingProgram(fmt::format("cordon-{}", name));
  if (is_service) tool.arguments = {"start", unit};
  if (!instance.dir.empty()) tool.arguments = {"--dir", instance.dir};
  Process process = StartTool(tool);
  status.write = {};

  const auto answer = ReadBefore(After(kDaemonStartLimit), *status.read, "a daemon's status", kMiB);
  if (!answer)
    Fail(Code::kNoAnswer, "the {} did not start in time; see {}", name, instance.LogFile(name).native());
  if (is_service ? process.Wait() != 0 : *answer != kReadyLine) {
    Fail(Code::kUnsupportedHost, "the {} did not start: {}", name,
         answer->empty() ? "see " + instance.LogFile(name).native() : *answer);
  }
  process.Detach();
}

void StopDaemon(const Instance& instance, std::string_view name) {
  const auto pid = FindDaemon(instance, name);
  if (!pid) return;
  const Fd daemon = OpenPidfd(*pid);
  SendSignal(*daemon, SIGTERM);
  if (!AwaitReadable(*daemon, After(kDaemonStopLimit)))
    Fail(Code::kNoAnswer, "the {} (pid {}) does not stop", name, *pid);
}

}  // namespace

void Up(const Instance& instance) {
  RequireRoot("up");
  const Fd lock = LockDaemons(instance);
  StartDaemon(instance, kNetplane);
  StartDaemon(instance, kLauncher);
}

void Down(const Instance& instance) {
  RequireRoot("down");
  const Fd lock = LockDaemons(instance);
  for (const auto name : {kNetplane, kLauncher}) {
    // A stopped daemon could neither end its runs nor exit.
    if (const auto pid = FindDaemon(instance, name)) kill(*pid, SIGCONT);
  }
  // Runs outlive the daemons, so a dead one is first brought back to end them.
  if (std::error_code absent; !fs::is_empty(instance.Registry(), absent) && !absent) {
    for (const auto name : {kNetplane, kLauncher}) StartDaemon(instance, name);
    LauncherChannel launcher(Connect(instance.Socket(kLauncher)), "the launcher");
    launcher.Send(Shutdown{});
    launcher.Expect<Ok>(nullptr, After(kDaemonStopLimit + kReplyLimit));
  }
  StopDaemon(instance, kLauncher);
  // The netplane takes its filters away only once every monitor has gone.
  for (const auto deadline = After(std::chrono::seconds(20));
       FindDaemon(instance, kNetplane) && Clock::now() < deadline;) {
    NetplaneChannel netplane(Connect(instance.Socket(kNetplane)), "the netplane");
    if (netplane.Ask<NetworkStatus>(NetworkQuery{}).leases == 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  StopDaemon(instance, kNetplane);
}

bool IsAllDown(const Instance& instance) {
  // Runs outlive the daemons. Anyone may count a folder's links.
  if (const auto runs = StatusAt(AT_FDCWD, instance.Registry()); runs && runs->st_nlink != 2) return false;
  if (geteuid() == 0) return !FindDaemon(instance, kLauncher);
  return !Connect(instance.Socket(kLauncher)) && errno != EACCES && errno != EAGAIN;
}

}  // namespace cordon::client
