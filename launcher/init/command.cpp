#include "launcher/init/command.h"

#include <unistd.h>

#include "common/error.h"
#include "common/files.h"
#include "common/guest.h"
#include "common/process.h"
#include "common/text.h"

namespace cordon::init {
namespace {

// Here and not in the launcher, so that root never writes to a path that a caller chose.
void FurnishHome(const StartCommand& command) {
  const auto place = [](const std::string& name) {
    fs::path path = fs::path(guest::kHome) / name;
    fs::create_directories(path.parent_path());
    return path;
  };
  for (const auto& [name, content] : command.home_files) WriteFile(place(name), content, 0600);
  for (const auto& [name, target] : command.home_links) fs::create_symlink(target, place(name));
}

[[noreturn]] void Execute(const StartCommand& command, const std::vector<Fd>& pipes) {
  setpgid(0, 0);
  if (isatty(STDIN_FILENO) != 0) tcsetpgrp(STDIN_FILENO, getpid());
  for (size_t i = 0; i < pipes.size(); ++i) dup2(*pipes[i], command.piped_streams[i]);
  ResetSignals();
  clearenv();
  for (const auto& [name, value] : command.env) setenv(name.c_str(), value.c_str(), 1);

  const auto argv = Pointers(command.argv);
  execvp(argv[0], argv.data());
  const int cause = errno;
  std::fprintf(stderr, "cordon: %s: %s\n", Printable(argv[0]).c_str(),
               cause == ENOENT
                   ? "command not found in the sandbox, which has the host's /usr and what --mount adds"
                   : std::strerror(cause));
  _exit(cause == ENOENT ? 127 : 126);
}

}  // namespace

pid_t Start(const StartCommand& command, const std::vector<Fd>& pipes) {
  if (command.argv.empty() || pipes.size() != command.piped_streams.size()) Fail("the command is malformed");
  FurnishHome(command);
  Check(chdir(guest::kWork), "enter the workspace");
  const pid_t pid = Check(fork(), "fork");
  if (pid == 0) Execute(command, pipes);
  setpgid(pid, pid);  // Here too, so that the group exists before a signal is sent to it.
  return pid;
}

}  // namespace cordon::init
