#pragma once

#include <optional>

#include "cli/tty/input.h"
#include "cli/tty/notices.h"
#include "cli/tty/terminal.h"
#include "client/runs/command.h"

namespace cordon::cli {

bool HasTerminal();

// Makes a command in a sandbox behave as the shell's own foreground job would. Destroying it gives the
// terminal back.
class Foreground : Immovable {
 public:
  // Threads that were started before it must have every signal blocked.
  Foreground(client::Command& command, Notices& notices, TerminalOptions terminal = {});

  // For starting the command. A detached one gets none of this process's streams.
  client::CommandIo Io(bool with_streams = true);

  // Passes signals on while `wait` waits for the command.
  template <class Result>
  Task<Result> Attach(Task<Result> wait) {
    std::optional<Result> result;
    const auto store = [&]() -> Task<> { result.emplace(co_await std::move(wait)); };
    co_await client::Both(store(), ForwardSignals());
    co_return std::move(*result);
  }

  // For when the command was killed, and so could not undo a full-screen program's modes itself.
  void ResetTerminalModes();
  void Redraw();

 private:
  Task<> ForwardSignals();
  Task<> PassUnlessInMenu(const client::Sink* sink, std::string_view bytes);
  void OnSignal();
  void OnEnded();
  void Suspend();

  client::Command* command_;
  Notices* notices_;
  Fd signals_;
  Pipe ended_ = MakePipe();
  std::optional<PipedInput> input_;
  std::optional<Terminal> terminal_;
};

}  // namespace cordon::cli
