#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "common/protocol/control.h"
#include "launcher/supervisor/run_state.h"

namespace cordon::launcher {

using ControlConnection = Channel<ControlReply, ControlRequest>;

// The `cordon exec`s that are under way. Each client gets a channel of its own to an init, so none of their
// commands or output passes through here.
class ExecSessions : Immovable {
 public:
  explicit ExecSessions(RunState& run) : run_(&run) {}

  bool empty() const { return sessions_.empty(); }

  // `env` is the first command's.
  void Add(const ExecRequest& request, Fd client, const std::map<std::string, std::string>& env);
  // The monitor answers in the order that it was asked.
  void TakeConsole(const ConsoleOpened& answer, std::vector<Fd> fds);
  void Watch(Poller& poller);

 private:
  // A second init, until it has confined itself.
  struct Console {
    InitChannel init;
    Fd listener;
    Fd terminal;
  };

  struct Session {
    ControlConnection client;
    ExecReady ready;
    bool awaits_monitor = false;
    Clock::time_point deadline = kNever;
    std::optional<Console> console;
  };
  using Position = std::list<Session>::iterator;

  // A step that fails ends its session, and not the run.
  void Attempt(Position session, const std::function<void()>& step);
  static void ReadConsole(Session& session);

  RunState* run_;
  std::list<Session> sessions_;
};

}  // namespace cordon::launcher
