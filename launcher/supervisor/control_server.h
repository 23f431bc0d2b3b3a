#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "launcher/supervisor/exec_sessions.h"
#include "launcher/supervisor/gateway_link.h"

namespace cordon::launcher {

// Answers the owner's other clients. Only root can connect to the socket, so the launcher has checked who
// asks.
class ControlServer : Immovable {
 public:
  ControlServer(RunState& run, GatewayLink& gateway)
      : run_(&run),
        gateway_(&gateway),
        listener_(std::move(run.sandbox.handles().control_listener)),
        sessions_(run) {}

  ExecSessions& sessions() { return sessions_; }

  // Requests wait until the command has started, with these variables.
  void Open(std::map<std::string, std::string> env) { env_ = std::move(env); }
  void AddVariables(const std::map<std::string, std::string>& more);
  bool IsOpen() const { return env_.has_value(); }
  bool HasVisitors() const { return !sessions_.empty() || !wake_locks_.empty(); }
  void Watch(Poller& poller);

 private:
  struct Caller {
    std::shared_ptr<ControlConnection> connection;
    Clock::time_point deadline;
  };

  // Returns whether the caller stays.
  bool Read(const std::shared_ptr<ControlConnection>& connection);
  RunStatus Status() const;

  RunState* run_;
  GatewayLink* gateway_;
  Fd listener_;
  std::list<Caller> callers_;
  ExecSessions sessions_;
  std::list<Fd> wake_locks_;  // Each keeps the run awake until it closes.
  std::optional<std::map<std::string, std::string>> env_;
};

}  // namespace cordon::launcher
