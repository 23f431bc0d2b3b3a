#include "common/host/daemon.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>

#include "common/base/error.h"

namespace cordon {
namespace {

// Goes through the folder's descriptor, because sun_path is shorter than paths can be.
int AtAddress(int (*call)(int, const sockaddr*, socklen_t), int socket, const fs::path& path) {
  const Fd folder(open(path.parent_path().c_str(), O_PATH | O_CLOEXEC));
  if (!folder) return -1;
  sockaddr_un address{.sun_family = AF_UNIX};
  (PathOf(*folder) / path.filename()).native().copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

Fd UnixSocket(int type = SOCK_STREAM) {
  return Fd(Check(socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "make a socket"));
}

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
  if (const Fd notice = UnixSocket(SOCK_DGRAM);
      !supervisor.empty() && AtAddress(connect, *notice, supervisor) == 0)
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
    const std::string supervisor = notify ? notify : "";
    clearenv();
    umask(022);
    Check(chdir("/"), "change to /");
    std::signal(SIGPIPE, SIG_IGN);
    UseAllDescriptors();
    instance.MakeFolders();
    const Fd claim = ClaimName(instance, name);

    Daemon daemon{instance, Config::Load(instance.ConfigFile()), CatchSignals({SIGTERM, SIGINT}), supervisor};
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

Fd Listen(const fs::path& path, std::optional<gid_t> group, int type) {
  Fd socket = UnixSocket(type);
  fs::remove(path);
  Check(AtAddress(bind, *socket, path), "bind {}", path.native());
  Check(chown(path.c_str(), 0, group.value_or(0)), "set the group of {}", path.native());
  Check(chmod(path.c_str(), group ? 0660 : 0600), "set the mode of {}", path.native());
  Check(listen(*socket, SOMAXCONN), "listen on {}", path.native());
  return socket;
}

Fd Connect(const fs::path& path) {
  Fd socket = UnixSocket();
  return AtAddress(connect, *socket, path) == 0 ? std::move(socket) : Fd();
}

Fd Accept(int listener) { return Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)); }

ucred PeerCredentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  Check(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify the caller");
  return peer;
}

}  // namespace cordon
