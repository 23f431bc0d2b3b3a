#include "launcher/init/command.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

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
  if (std::ranges::count(command.streams, StartCommand::kTerminal) == 0) {
    setsid();  // The init's terminal is none of its business.
  } else {
    setpgid(0, 0);
    tcsetpgrp(STDIN_FILENO, getpid());
  }
  for (int stream = 0; const int pipe : command.streams) {
    if (pipe != StartCommand::kTerminal) dup2(*pipes.at(pipe), stream);
    ++stream;
  }
  if (chdir(command.folder.c_str()) < 0) {
    std::perror(("cordon: " + Printable(command.folder)).c_str());
    _exit(126);
  }
  ResetSignals();
  clearenv();
  for (const auto& [name, value] : command.env) setenv(name.c_str(), value.c_str(), 1);

  const auto argv = Pointers(command.argv);
  execvp(argv[0], argv.data());
  const int cause = errno;
  std::fprintf(
      stderr, "cordon: %s: %s\n", Printable(argv[0]).c_str(),
      cause == ENOENT
          ? "command not found in the sandbox, which has the host's /usr or the image, and what --mount adds"
          : std::strerror(cause));
  _exit(cause == ENOENT ? 127 : 126);
}

}  // namespace

Command::Command(const StartCommand& start, std::vector<Fd> pipes) {
  if (start.argv.empty()) Fail("there is no command");
  FurnishHome(start);

  for (int index = 0; std::cmp_less(index, pipes.size()); ++index) {
    if (index == start.streams[STDIN_FILENO]) continue;
    Pipe own = MakePipe();
    relays_.emplace_back(std::move(own.read), std::exchange(pipes[index], std::move(own.write)));
  }
  pid_ = Check(fork(), "fork");
  if (pid_ == 0) Execute(start, pipes);
}

void Command::Signal(const SignalCommand& signal) const {
  // Its group may not exist yet.
  if (!status_ && (!signal.whole_group || kill(-pid_, signal.signal) < 0)) kill(pid_, signal.signal);
}

void Command::NoteExit(int status) {
  status_ = status;
  for (OutputRelay& relay : relays_) relay.WindDown();
}

std::optional<int> Command::FinalStatus() const {
  return std::ranges::all_of(relays_, &OutputRelay::IsDone) ? status_ : std::nullopt;
}

}  // namespace cordon::init
