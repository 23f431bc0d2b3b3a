#include "common/host/daemon.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "common/base/error.h"

namespace cordon {
namespace {

// A POSIX lock names its holder, and forked children do not inherit it.
Fd ClaimName(const Instance& instance, std::string_view name) {
  Fd file = Open(instance.LockFile(name), O_RDWR | O_CREAT, 0600);
  const struct flock whole{.l_type = F_WRLCK};
  if (fcntl(*file, F_SETLK, &whole) < 0) Fail("the {} is already running", name);
  return file;
}

void UseAllDescriptors() {
  rlimit limit{};
  Check(getrlimit(RLIMIT_NOFILE, &limit), "read the descriptor limit");
  // Each Sentry inherits the limit, and needs descriptors for all the files that its sandbox has in use.
  constexpr rlimit kKernelDefault{1 << 20, 1 << 20};  // fs.nr_open. A container may forbid it.
  if (limit.rlim_max < kKernelDefault.rlim_max && setrlimit(RLIMIT_NOFILE, &kKernelDefault) == 0) return;
  limit.rlim_cur = limit.rlim_max;
  Check(setrlimit(RLIMIT_NOFILE, &limit), "raise the descriptor limit");
}

}  // namespace

void Daemon::AnnounceReady() const {
  if (const Fd notice = notify_socket.empty() ? Fd() : Connect(notify_socket, SOCK_DGRAM))
    WriteAll(*notice, "READY=1", "to systemd");
  WriteAll(STDOUT_FILENO, kReadyLine, "stdout");
  Check(dup2(STDERR_FILENO, STDOUT_FILENO), "close stdout");
}

int DaemonMain(std::string_view name, std::span<char*> arguments, const std::function<void(Daemon&)>& serve) {
  try {
    const bool has_dir = arguments.size() == 3 && arguments[1] == std::string_view("--dir");
    if (arguments.size() > 1 && !has_dir)
      Fail("usage: cordon-{} [--dir DIR]; `cordon up` starts it for you", name);
    if (geteuid() != 0) Fail("the {} must run as root", name);
    const Instance instance{has_dir ? fs::absolute(arguments[2]) : fs::path()};

    const char* notify = std::getenv("NOTIFY_SOCKET");
    const std::string notify_socket = notify ? notify : "";
    clearenv();
    umask(022);
    Check(chdir("/"), "change to /");
    std::signal(SIGPIPE, SIG_IGN);
    UseAllDescriptors();
    instance.MakeFolders();
    const Fd claim = ClaimName(instance, name);

    Daemon daemon{instance, Config::Load(instance.ConfigFile()), CatchSignals({SIGTERM, SIGINT}),
                  notify_socket};
    serve(daemon);
    fs::remove(instance.Socket(name));
    return 0;
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}

std::optional<pid_t> FindDaemon(const Instance& instance, std::string_view name) {
  const Fd file(open(instance.LockFile(name).c_str(), O_RDWR | O_CLOEXEC));
  struct flock holder{.l_type = F_WRLCK};
  if (!file || fcntl(*file, F_GETLK, &holder) < 0 || holder.l_type == F_UNLCK) return std::nullopt;
  return holder.l_pid;
}

}  // namespace cordon
