// About one command inside a sandbox. These pass between a client, a supervisor and an init.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/protocol/channel.h"

namespace cordon {

// Carries the pipes. After a DetachInit, one with no `argv` gives them to the command that is there.
struct StartCommand {
  static constexpr int kTerminal = -1;

  std::vector<std::string> argv;
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> home_files;                // Path below the home folder, and content.
  std::map<std::string, std::string> home_links;                // Path below the home folder, and target.
  std::array<int, 3> streams{kTerminal, kTerminal, kTerminal};  // Which pipe is stdin, stdout and stderr.
  std::string folder = "/work";
  std::string trusted;  // Certificates in PEM, for the system's store.
  std::string user;     // NAME, UID or UID:GID. Empty: the init's own.
};
CORDON_FORMAT(StartCommand, ("command.start", 2), argv, env, home_files, home_links, streams, folder, trusted,
              user)

// What a live run needs in order to use a grant. The variables are for the commands that start later.
struct AddSettings {
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> home_files;
  std::string trusted;
};
CORDON_FORMAT(AddSettings, ("run.add_settings", 1), env, home_files, trusted)

// Fills a folder from a snapshot, before the first command. Carries the archive. Answered with Ok.
struct UnpackFolder {
  std::string folder;
};
CORDON_FORMAT(UnpackFolder, ("run.unpack_folder", 1), folder)

// Has the init let go of all that it holds of the host's, which could not be saved, and wait for a new
// channel. Carries a file, for the paths that programs have mapped. The init answers by closing the old one.
struct DetachInit {
  bool ends_execs = false;  // Otherwise it is refused while there are any.
};
CORDON_FORMAT(DetachInit, ("run.detach_init", 1), ends_execs)

struct SignalCommand {
  int signal = 0;
  bool whole_group = false;  // As a terminal sends it.
};
CORDON_FORMAT(SignalCommand, ("command.signal", 2), signal, whole_group)

struct CommandSuspended {};
CORDON_FORMAT(CommandSuspended, ("command.suspended", 2))

struct CommandExited {
  int status = 0;
};
CORDON_FORMAT(CommandExited, ("command.exited", 2), status)

// The host has changed these paths of an in-place workspace, and programs inside that watch them should know.
struct FilesChanged {
  std::vector<std::string> paths;
};
CORDON_FORMAT(FilesChanged, ("run.files_changed", 1), paths)

// Carries a socket, which the init joins to a port on the sandbox's loopback. A gateway names the run that
// it is for, and a monitor the run that it is from. From the run's owner, it may carry a second socket: the
// run then stays awake only until that closes.
struct Splice {
  std::string run;
  uint16_t port = 0;
};
CORDON_FORMAT(Splice, ("run.splice", 2), run, port)

// A client's channel to an init, for one `exec`. The sandbox is hostile, so its messages must be small.
using CommandChannel = Channel<std::variant<StartCommand, SignalCommand>,
                               std::variant<Failure, CommandSuspended, CommandExited>>;
inline constexpr size_t kMaxFromSandbox = 4 * kKiB;

}  // namespace cordon
