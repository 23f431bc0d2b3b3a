#include "client/host/daemons.h"

#include <grp.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/base/text.h"
#include "common/host/daemon.h"
#include "common/host/requirements.h"
#include "common/sys/process.h"

namespace cordon::client {
namespace {

// sudo has a PATH of its own.
std::string Sudo(std::string_view command) {
  const fs::path self = SiblingProgram("cordon");
  return fmt::format("sudo {} {}", IsWithin(self, "/usr") ? "cordon" : ShellWords({self}), command);
}

void RequireRoot(std::string_view command) {
  if (geteuid() != 0) Fail("only root can start or stop the daemons: {}", Sudo(command));
}

// Held while starting or stopping, since many first runs may come at once.
Fd LockDaemons(const Instance& instance) {
  instance.MakeFolders();
  return Lock(instance.LockFile("up"), O_RDWR | O_CREAT);
}

void Start(const Instance& instance, std::string_view name) {
  if (FindDaemon(instance, name)) return;
  if (const std::string unit = fmt::format("cordon-{}.service", name);
      instance.dir.empty() && fs::exists("/run/systemd/system") &&
      fs::exists(SiblingProgram("../systemd/system/" + unit))) {
    OutputOf({.path = host::FindTool("systemctl", "systemd"), .arguments = {"start", unit}});
    return;
  }
  Pipe status = MakePipe();
  const Fd log = Open(instance.LogFile(name), O_WRONLY | O_CREAT | O_APPEND, 0600);
  Program program{.path = SiblingProgram(fmt::format("cordon-{}", name)),
                  .descriptors = {kDevNull, *status.write, *log},
                  .dies_with_parent = false,
                  .prepare = [] { setsid(); }};
  if (!instance.dir.empty()) program.arguments = {"--dir", instance.dir};
  Process daemon = Spawn(program);
  status.write = {};
  const std::string answer = ReadAll(*status.read, "a daemon's status");
  if (answer != kReadyLine) {
    Fail("the {} did not start: {}", name,
         answer.empty() ? "see " + instance.LogFile(name).native() : answer);
  }
  daemon.Detach();
}

void Stop(const Instance& instance, std::string_view name) {
  const auto pid = FindDaemon(instance, name);
  if (!pid) return;
  const Fd daemon = OpenPidfd(*pid);
  SendSignal(*daemon, SIGTERM);
  if (!AwaitReadable(*daemon, Clock::now() + std::chrono::minutes(2)))
    Fail("the {} (pid {}) does not stop", name, *pid);
}

std::string HowToJoin() {
  std::string join = fmt::format("sudo usermod -aG {} $USER, and log in again", kGroup);
  if (getgrnam(kGroup)) return join;
  return fmt::format("sudo groupadd --system {} && {} && {} && {}", kGroup, Sudo("down"), Sudo("up"), join);
}

}  // namespace

void Up(const Instance& instance) {
  RequireRoot("up");
  const Fd lock = LockDaemons(instance);
  Start(instance, kNetplane);
  Start(instance, kLauncher);
}

void Down(const Instance& instance) {
  RequireRoot("down");
  const Fd lock = LockDaemons(instance);
  // Runs outlive the daemons, so a dead one is first brought back to end them.
  if (std::error_code absent; !fs::is_empty(instance.Runtime() / "runs", absent) && !absent) {
    for (const auto name : {kNetplane, kLauncher}) Start(instance, name);
    ConnectToLauncher(instance, StartDaemons::kNever).Ask<Ok>(Shutdown{});
  }
  Stop(instance, kLauncher);
  // The netplane takes its filters away only once every launcher has gone.
  for (const auto deadline = Clock::now() + std::chrono::seconds(20);
       FindDaemon(instance, kNetplane) && Clock::now() < deadline;) {
    if (Channel(Connect(instance.Socket(kNetplane)), "the netplane")
            .Ask<NetworkStatus>(NetworkQuery{})
            .leases == 0)
      break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  Stop(instance, kNetplane);
}

bool IsAllDown(const Instance& instance) {
  // Runs outlive the daemons. Anyone may count a folder's links.
  if (const auto runs = StatusAt(AT_FDCWD, instance.Runtime() / "runs"); runs && runs->st_nlink != 2)
    return false;
  if (geteuid() == 0) return !FindDaemon(instance, kLauncher);
  return !Connect(instance.Socket(kLauncher)) && errno != EACCES;
}

Channel ConnectToLauncher(const Instance& instance, StartDaemons start) {
  if (start == StartDaemons::kIfRoot && geteuid() == 0 &&
      !(FindDaemon(instance, kNetplane) && FindDaemon(instance, kLauncher)))
    Up(instance);
  Fd socket = Connect(instance.Socket(kLauncher));
  if (!socket && start == StartDaemons::kIfRoot && geteuid() == 0) {
    Up(instance);  // Someone else is starting them, and this waits for that.
    socket = Connect(instance.Socket(kLauncher));
  }
  if (!socket && errno == EACCES)
    Fail("only members of the group {} may use Cordon; join it: {}", kGroup, HowToJoin());
  if (!socket) Fail("the daemons are not running; start them: {}", Sudo("up"));
  return {std::move(socket), "the launcher"};
}

}  // namespace cordon::client
