#include "cli/commands/exec.h"

#include <csignal>

#include "cli/tty/foreground.h"
#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/policy/flags.h"
#include "client/workspace/git_files.h"
#include "client/workspace/kept_changes.h"
#include "common/policy/guest.h"
#include "common/sys/process.h"
#include "common/sys/tree_stream.h"

namespace cordon::cli {
namespace {

constexpr std::string_view kRunGone = "the run has ended";

// A way to one command in a live run. The launcher keeps the run awake while its socket is open.
struct Entry {
  Channel launcher;
  std::vector<Fd> fds;
  ExecReady ready;
  StartCommand start;
  SharedChannel init;

  Entry(const Instance& instance, const ExecRequest& request)
      : launcher(ConnectToLauncher(instance, StartDaemons::kNever)),
        ready(launcher.Ask<ExecReady>(request, &fds)),
        start{.env = ready.env},
        init({std::move(fds.at(0)), "the sandbox", 4 * kKiB}) {}
};

// Unset for a path of the host's, which may hold a colon if a slash comes first.
std::optional<std::pair<std::string, std::string>> PathInRun(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || text.find('/') < colon) return std::nullopt;
  return std::pair(text.substr(0, colon), fs::path(guest::kWork) / text.substr(colon + 1));
}

// `.` for a folder's contents, as cp has it.
std::string LastPart(const fs::path& path) {
  const std::string name = (path.has_filename() ? path : path.parent_path()).filename();
  return name.empty() || name == ".." ? "." : name;
}

// Runs the init's half of a copy, and `ours` on our end of the pipe to it.
void Transfer(const Instance& instance, const std::string& run, std::vector<std::string> arguments,
              bool inward, const std::function<void(int)>& ours) {
  Entry entry(instance, {run, "cp"});
  arguments.insert(arguments.begin(), guest::kInit);
  entry.start.argv = std::move(arguments);
  entry.start.streams = {0, 1, 2};
  std::array pipes = {MakePipe(), MakePipe(), MakePipe()};
  entry.init.Send(entry.start, {*std::exchange(pipes[0].read, {}), *std::exchange(pipes[1].write, {}),
                                *std::exchange(pipes[2].write, {})});
  std::string failure;
  try {
    ours(*std::exchange(inward ? pipes[0].write : pipes[1].read, {}));
  } catch (const Error& error) {
    failure = error.what();
  }
  const std::string theirs = ReadAll(*pipes[2].read, "the sandbox's errors", 64 * kKiB);
  Envelope ending = entry.init.Receive(kRunGone);
  // Whichever side failed first left the other with a broken pipe or a short stream.
  if (!failure.empty() && (theirs.empty() || theirs.contains("cut short"))) throw Error(failure);
  if (!ending.As<CommandExited>() || ending.As<CommandExited>()->status != 0) Fail("in the run: {}", theirs);
}

}  // namespace

int ExecCommand(const Instance& instance, const ExecOptions& options) {
  if (options.command.empty()) Fail("give the command after --, such as: cordon exec {} -- ls", options.run);
  std::signal(SIGPIPE, SIG_IGN);
  AskForShortTurns();
  Policy added;
  for (const auto& setting : options.env) ApplyEnv(OwnEnvironment(), added, setting);
  Entry entry(instance, {options.run, options.command.front(), HasTerminal()});
  StartCommand& start = entry.start;
  start.argv = options.command;
  start.folder = fs::path(guest::kWork) / options.folder;
  for (const auto& [name, value] : added.env) start.env[name] = value;

  Policy filtered;
  filtered.output = entry.ready.output;
  OutputPath output(filtered, nullptr,
                    [&](const std::string& /*cause*/) { entry.init.Send(SignalCommand{SIGKILL, true}); });
  Foreground command(entry.init, start, entry.fds.size() > 1 ? std::move(entry.fds[1]) : Fd(), output);
  while (true) {
    if (AwaitReadable(std::array{command.fd(), entry.init.fd()}) == command.fd()) {
      command.OnSignal();
      continue;
    }
    Envelope envelope = entry.init.Receive(kRunGone);
    if (envelope.As<CommandSuspended>()) command.OnSuspended();
    const auto* exited = envelope.As<CommandExited>();
    if (!exited) continue;
    if (!command.Finish(exited->status == 128 + SIGKILL)) return kCordonFailed;
    if (output.HasStopped()) Say("the command was ended by the output filter, which saw a credential");
    return output.HasStopped() ? 128 + SIGKILL : exited->status & 0xff;
  }
}

void CopyFiles(const Instance& instance, const std::string& source, const std::string& target) {
  std::signal(SIGPIPE, SIG_IGN);
  const auto from = PathInRun(source);
  const auto to = PathInRun(target);
  if (from.has_value() == to.has_value())
    Fail("one of the two must be RUN:PATH, and the other a path on this host");
  if (to) {
    Transfer(instance, to->first, {"receive", to->second, LastPart(source)}, true,
             [&](int stream) { SendTree(source, stream); });
    return;
  }
  std::vector<std::string> withheld;
  const auto is_harmless = [&](const std::string& path) {
    const bool harmless = !IsInGitDir(path) || IsPlainGitData(path);
    if (!harmless && !path.ends_with(".sample")) withheld.push_back(path);
    return harmless;
  };
  Transfer(instance, from->first, {"send", from->second}, false,
           [&](int stream) { ReceiveTree(stream, target, LastPart(from->second), is_harmless); });
  AnnounceWithheld(OwnEnvironment(), withheld);
}

}  // namespace cordon::cli
