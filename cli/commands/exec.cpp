#include "cli/commands/exec.h"

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/tty/foreground.h"
#include "cli/tty/output.h"
#include "client/host/advice.h"
#include "client/policy/flags.h"
#include "client/runs/copy.h"
#include "client/session/run.h"
#include "common/sys/process.h"

namespace cordon::cli {
namespace {

Task<int> ExecInForeground(client::Exec& exec, Notices& notices) {
  co_await exec.Open();
  Foreground foreground(exec, notices);
  exec.Start(foreground.Io());
  const int status = co_await foreground.Attach(exec.Wait());
  if (status == 128 + SIGKILL) foreground.ResetTerminalModes();
  co_return status;
}

// The run and the path. Unset for a path of the host's, which may hold a colon if a slash comes first.
std::optional<std::pair<std::string, std::string>> PathInRun(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || text.find('/') < colon) return std::nullopt;
  return std::pair(text.substr(0, colon), text.substr(colon + 1));
}

}  // namespace

int ExecCommand(Arguments& arguments) {
  client::ExecOptions options{.terminal = HasTerminal()};
  std::vector<std::string> settings;
  arguments.Required("RUN", options.run);
  arguments.Option("-e,--env", settings, "K=V", "Set a variable; K alone copies yours");
  arguments.Option("-w,--cwd", options.folder, "DIR", "The folder to start in (/work)");
  arguments.Option("-u,--user", options.user, "USER[:GROUP]", "Whom to run as, in a run that has --root");
  bool is_implied = false;
  arguments.Flag("-i,-t", is_implied, "Do nothing, as stdin and your terminal are always passed on");
  options.command = arguments.ParseWithCommand();
  Policy added;
  for (const auto& setting : settings) client::ApplyEnv(OwnEnvironment(), added, setting);
  options.env = std::move(added.env);
  return ExecInRun(std::move(options));
}

int ExecInRun(client::ExecOptions options) {
  std::signal(SIGPIPE, SIG_IGN);
  RequestShortTimeSlice();
  Notices notices;
  client::Exec exec(OwnInstance(), notices.Environment(), std::move(options));
  int status = client::kCordonFailed;
  try {
    status = client::ResultOf(ExecInForeground(exec, notices));
  } catch (const Error& error) {
    notices.Add(client::Advised(Failure::Of(error)).message);
  }
  if (!notices.empty()) RunToEnd(notices.Flush(false));
  return status;
}

int CopyCommand(Arguments& arguments) {
  std::string source;
  std::string target;
  arguments.Required("SOURCE", source, "A path, or RUN:PATH");
  arguments.Required("TARGET", target, "RUN:PATH, or a path");
  arguments.Parse();
  const auto from = PathInRun(source);
  const auto to = PathInRun(target);
  if (from.has_value() == to.has_value())
    Fail("one of the two must be RUN:PATH, and the other a path on this host");

  std::signal(SIGPIPE, SIG_IGN);
  RunToEnd(to ? client::CopyIntoRun(OwnInstance(), OwnEnvironment(), source, to->first, to->second)
              : client::CopyOutOfRun(OwnInstance(), OwnEnvironment(), from->first, from->second, target));
  return 0;
}

}  // namespace cordon::cli
