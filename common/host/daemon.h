#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <span>

#include "common/host/config.h"
#include "common/host/instance.h"

namespace cordon {

inline constexpr std::string_view kLauncher = "launcher";
inline constexpr std::string_view kNetplane = "netplane";

// A daemon writes this line to stdout once it serves, or else the reason why it cannot.
inline constexpr std::string_view kReadyLine = "ready\n";

struct Daemon {
  Instance instance;
  Config config;
  Fd stop;  // Readable when the daemon is told to stop.

  std::string supervisor;  // systemd's socket, if it started us.

  void AnnounceReady() const;
};

// The whole of a daemon's main, which takes `[--dir DIR]`. Only one of each name runs in an instance.
int DaemonMain(std::string_view name, std::span<char*> arguments, const std::function<void(Daemon&)>& serve);
std::optional<pid_t> FindDaemon(const Instance& instance, std::string_view name);

// For root alone, or for a group's members as well.
Fd Listen(const fs::path& path, std::optional<gid_t> group = std::nullopt, int type = SOCK_STREAM);
// Both leave errno set and return no descriptor on failure.
Fd Connect(const fs::path& path);
Fd Accept(int listener);
ucred PeerCredentials(int socket);

}  // namespace cordon
