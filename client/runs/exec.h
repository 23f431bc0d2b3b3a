#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/runs/command.h"
#include "client/runs/end_deadline.h"
#include "common/host/instance.h"
#include "common/protocol/control.h"

namespace cordon::client {

struct ExecOptions {
  std::string run;  // A name, an id or "last".
  std::vector<std::string> command;
  std::map<std::string, std::string> env;  // On top of the first command's.
  std::string folder;                      // From /work.
  std::string user;                        // Empty: the first command's.
  bool terminal = false;
  std::string recorded_as;  // For the run's record. Empty: the program's name.
};

// One more command in a live run. The command lasts no longer than this object, which keeps the run awake.
// Call Open, Start and Wait in turn; each throws if it fails.
class Exec final : public Command {
 public:
  Exec(Instance instance, Environment environment, ExecOptions options);

  Task<> Open();
  void Start(CommandIo io);
  // Returns the exit status.
  Task<int> Wait();

  void SendSignal(int signal, bool whole_group) override;

 private:
  void StopForOutput(const StopRun& reason) override;
  Task<> Follow();
  Task<bool> AwaitExit();

  Instance instance_;
  Environment environment_;
  ExecOptions options_;
  std::optional<ControlChannel> supervisor_;
  std::optional<CommandChannel> init_;
  std::optional<EndDeadline> end_deadline_;
  std::map<std::string, std::string> run_env_;
  int status_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace cordon::client
