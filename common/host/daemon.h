#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <span>

#include "common/host/config.h"
#include "common/host/instance.h"
#include "common/sys/unix_socket.h"

namespace cordon {

inline constexpr std::string_view kLauncher = "launcher";
inline constexpr std::string_view kNetplane = "netplane";

// A daemon writes this line to stdout once it serves, or else the reason why it cannot.
inline constexpr std::string_view kReadyLine = "ready\n";

struct Daemon {
  Instance instance;
  Config config;
  Fd stop;  // Readable when the daemon is told to stop.

  std::string notify_socket;  // systemd's socket, if it started us.

  void AnnounceReady() const;
};

// The whole of a daemon's main, which takes `[--dir DIR]`. Only one of each name runs in an instance.
int DaemonMain(std::string_view name, std::span<char*> arguments, const std::function<void(Daemon&)>& serve);
std::optional<pid_t> FindDaemon(const Instance& instance, std::string_view name);

}  // namespace cordon
