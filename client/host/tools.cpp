#include "client/host/tools.h"

#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/host/requirements.h"

namespace cordon::client {
namespace {

// The posix_spawn calls return their errno.
void CheckSpawn(int error, const Tool& tool) {
  if (error == 0) return;
  errno = error;
  Check(-1, "run {}", tool.path);
}

}  // namespace

Tool CallersTool(const Environment& environment, const std::string& name, std::vector<std::string> arguments,
                 std::string_view purpose) {
  const auto path =
      name.contains('/') ? environment.Absolute(name) : host::FindProgram(name, environment.Get("PATH"));
  if (!path) {
    Fail(Code::kNotFound, "cannot {}: \"{}\" is not on your PATH; {}", purpose, name,
         name.contains(' ') ? "each word of a command is an item of its own" : "install it");
  }
  Tool tool{*path, std::move(arguments)};
  for (const auto& [variable, value] : environment.variables)
    tool.variables.push_back(fmt::format("{}={}", variable, value));
  tool.descriptors[STDERR_FILENO] = environment.tool_errors;
  // A caller may stand in a folder that is closed to them, as after sudo -u.
  if (access(environment.folder.c_str(), X_OK) == 0) tool.folder = environment.folder;
  return tool;
}

Process StartTool(const Tool& tool) {
  posix_spawn_file_actions_t actions;
  CheckSpawn(posix_spawn_file_actions_init(&actions), tool);
  const Owned<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> own_actions(&actions);
  const int count = static_cast<int>(tool.descriptors.size());
  const Fd null = Open("/dev/null", O_RDWR);
  std::vector<Fd> lifted;  // Above the numbers that the child's own will take.
  for (int number = 0; const int fd : tool.descriptors) {
    lifted.emplace_back(
        Check(fcntl(fd == kDevNull ? *null : fd, F_DUPFD_CLOEXEC, count), "run {}", tool.path));
    CheckSpawn(posix_spawn_file_actions_adddup2(&actions, *lifted.back(), number++), tool);
  }
  CheckSpawn(posix_spawn_file_actions_addclosefrom_np(&actions, count), tool);
  CheckSpawn(posix_spawn_file_actions_addchdir_np(&actions, tool.folder.c_str()), tool);

  posix_spawnattr_t attributes;
  CheckSpawn(posix_spawnattr_init(&attributes), tool);
  const Owned<posix_spawnattr_t, posix_spawnattr_destroy> own_attributes(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                            (tool.has_own_session ? POSIX_SPAWN_SETSID : 0));

  std::vector<std::string> words = tool.arguments;
  words.insert(words.begin(), tool.path);
  pid_t pid = 0;
  CheckSpawn(posix_spawn(&pid, tool.path.c_str(), &actions, &attributes, Pointers(words).data(),
                         Pointers(tool.variables).data()),
             tool);
  return Process::Adopt(pid);
}

std::string RunAsCaller(const Environment& environment, const std::string& name,
                        std::vector<std::string> arguments, const ToolOptions& options) {
  Pipe output = MakePipe();
  Tool tool = CallersTool(environment, name, std::move(arguments), options.purpose);
  tool.descriptors = {options.input, *output.write, options.quiet ? kDevNull : environment.tool_errors};
  if (!options.folder.empty()) tool.folder = options.folder;
  Process process = StartTool(tool);
  output.write = {};
  const Clock::time_point deadline = options.time_limit ? After(*options.time_limit) : kNever;
  auto printed = ReadBefore(deadline, *output.read, "the output of " + name, options.limit);
  if (!printed || !AwaitReadable(process.fd(), deadline)) {
    const std::string limit = FormatDuration(1000 * options.time_limit->count());
    throw Error(Code::kToolFailed,
                fmt::format("cannot {}: {} did not finish within {}", options.purpose, name, limit),
                {{"time_limit", limit}});
  }
  if (const int status = process.Wait())
    Fail(Code::kToolFailed, "cannot {}: {} ended with status {}", options.purpose, name, status);
  return std::move(*printed);
}

std::optional<std::string> ReadBefore(Clock::time_point deadline, int fd, std::string_view what,
                                      size_t limit) {
  std::string all;
  std::array<char, 16384> buffer{};
  while (Clock::now() < deadline && AwaitReadable(fd, deadline)) {
    const ssize_t size = Check(TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size())), "read {}", what);
    if (size == 0) return all;
    all.append(buffer.data(), size);
    if (all.size() > limit)
      Fail(Code::kToolFailed, "{} is larger than the limit of {}", what, FormatSize(limit));
  }
  return std::nullopt;
}

}  // namespace cordon::client
