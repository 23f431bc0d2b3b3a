#pragma once

#include "common/protocol/init.h"
#include "init/process/output_relay.h"

namespace cordon::init {

// Here and not in the monitor, so that root never writes to a path that a caller chose.
void WriteHomeFiles(const std::map<std::string, std::string>& files);

std::map<std::string, std::string> OwnVariables();
// If it cannot be run, it says why and exits with 126 or 127. With `takes_terminal`, its stdin is a new
// terminal.
pid_t Execute(StartCommand command, const std::vector<Fd>& pipes, bool takes_terminal);

// The command, started as a shell starts a job: in a process group of its own, and in the terminal's
// foreground if there is one.
class Command {
 public:
  // Pipes that lead out of the sandbox need their output relayed.
  Command(const StartCommand& start, std::vector<Fd> pipes, bool relays_output = true);

  pid_t pid() const { return pid_; }
  std::vector<OutputRelay>& relays() { return relays_; }

  void Redirect(const std::function<Fd(int stream)>& pipe_for);
  void Signal(const SignalCommand& signal) const;
  void NoteExit(int status);
  bool HasExited() const { return status_.has_value(); }
  // Set once it has exited and its output has been passed on.
  std::optional<int> FinalStatus() const;

 private:
  pid_t pid_;
  std::vector<OutputRelay> relays_;
  std::optional<int> status_;
};

}  // namespace cordon::init
