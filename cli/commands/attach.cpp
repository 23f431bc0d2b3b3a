#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/tty/escape_filter.h"
#include "cli/tty/output.h"
#include "cli/tty/terminal.h"
#include "client/runs/live_runs.h"
#include "client/runs/records.h"
#include "client/session/run.h"
#include "common/sys/process.h"
#include "common/sys/unix_socket.h"

namespace cordon::cli {
namespace {

// Returns whether the run's holder closed the connection.
bool ShowTerminal(int holder) {
  std::array<char, 64 * kKiB> buffer{};
  std::vector<Fd> fds;
  AwaitReadable(holder, After(kReplyLimit));
  ssize_t size = ReceiveWithFds(holder, buffer, fds);
  if (fds.empty()) Fail(Code::kNoAnswer, "the process that holds the run did not hand over its terminal");

  const Fd signals = CatchSignals({SIGHUP, SIGINT, SIGTERM, SIGWINCH});
  const Pipe detached = MakePipe();
  const auto detach = [&](int /*keys*/, int /*screen*/) { WriteAll(*detached.write, "!", "a pipe"); };
  Terminal terminal(std::move(fds.front()), {.is_running = true, .menu_key = '\\', .on_menu = detach});
  const OnExit reset([&] { terminal.ResetModes(); });
  terminal.Redraw();
  for (EscapeFilter filter; size > 0; size = read(holder, buffer.data(), buffer.size())) {
    WriteAll(terminal.outer(), filter.Feed({buffer.data(), static_cast<size_t>(size)}), "to the terminal");
    for (std::optional<int> ready;
         (ready = AwaitReadable(std::array{*detached.read, *signals, holder})) != holder;) {
      signalfd_siginfo signal{};
      if (ready != *signals || read(*signals, &signal, sizeof signal) < 0 || signal.ssi_signo != SIGWINCH)
        return false;
      terminal.CopySize();
    }
  }
  return true;
}

}  // namespace

int AttachCommand(Arguments& arguments) {
  std::string name = "last";
  arguments.Optional("RUN", name, "A name or an id (your latest)");
  arguments.Parse();
  const std::string id = client::ResultOf(client::ConnectToRun(OwnInstance(), name)).run.id;
  const auto saved = client::SavedRun::All(OwnInstance());
  const Fd holder = saved.contains(id) ? Connect(client::SavedRun::TerminalSocket(saved.at(id))) : Fd();
  if (!holder) {
    Fail(Code::kNotFound,
         "run {0} was not started by you with -d -t; for a shell in it: cordon exec {0} -- bash", id);
  }
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0)
    Fail("attach needs a terminal; `cordon logs -f` follows the output");

  Say("attached; Ctrl-\\ detaches");
  const bool was_closed = ShowTerminal(*holder);
  const auto runs = client::ResultOf(client::ListLiveRuns(OwnInstance(), false));
  if (std::ranges::any_of(runs, [&](const client::RunView& view) { return view.run.id == id; })) {
    Say(fmt::format("{}; the run goes on, and `cordon attach {}` returns to it",
                    was_closed ? "another terminal has attached" : "detached", id));
    return 0;
  }
  const json::value report = client::ResultOf(client::WaitForRun(OwnInstance(), id));
  Say(fmt::format("the run has ended; `cordon logs {}` has its summary", id));
  return static_cast<int>(CountOf(Field(report, "status")).value_or(client::kCordonFailed));
}

}  // namespace cordon::cli
