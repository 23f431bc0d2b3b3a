// Between any client of a run's owner and the run's supervisor. The launcher hands out the connection, which
// takes one request.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/policy/policy.h"
#include "common/protocol/command.h"
#include "common/protocol/events.h"

namespace cordon {

struct StatusQuery {};
CORDON_FORMAT(StatusQuery, ("control.status_query", 2))

// A live run, at this moment.
struct RunStatus {
  bool parked = false;
  uint64_t cpu_us = 0;
  uint64_t memory = 0;
  uint64_t sent = 0;  // Bytes, from the sandbox.
  uint64_t received = 0;
  Spend spend;
  std::optional<double> budget;
  uint64_t refused = 0;
  std::string last_refusal;
  std::string asking;  // The host of the last request that a rule held, until it is answered.
  std::vector<std::string> grants;
};
CORDON_FORMAT(RunStatus, ("control.status", 2), parked, cpu_us, memory, sent, received, spend, budget,
              refused, last_refusal, asking, grants)

// For the run's first command; never SIGKILL, which is the launcher's KillRequest. Answered with Ok.
struct SignalRun {
  int signal = 0;
};
CORDON_FORMAT(SignalRun, ("control.signal", 2), signal)

// Carries a socket, on which it is answered with ExecReady. The run stays awake until that socket closes.
struct ExecRequest {
  std::string program;  // For the record.
  bool terminal = false;
};
CORDON_FORMAT(ExecRequest, ("control.exec", 2), program, terminal)

// Carries a CommandChannel, in the control connection's framing, and then the terminal's master side if one
// was asked for.
struct ExecReady {
  std::map<std::string, std::string> env;
  OutputPolicy output;
};
CORDON_FORMAT(ExecReady, ("control.exec_ready", 2, true), env, output)

// More reach for a live run. Answered with a TextReply once it is in force. The supervisor passes it to the
// gateway, and again as `revoked` when it ends; the gateway answers both with Ok.
struct Grant {
  uint64_t number = 0;
  std::vector<AllowRule> allow;
  std::vector<std::string> push;
  double dollars = 0;
  bool once = false;
  std::optional<int64_t> until_ms;
  bool revoked = false;
  std::vector<std::string> features;
};
CORDON_FORMAT(Grant, ("control.grant", 2, true), number, allow, push, dollars, once, until_ms, revoked,
              features)

using ControlRequest = std::variant<StatusQuery, SignalRun, ExecRequest, Grant, Splice>;
using ControlReply = std::variant<Ok, Failure, RunStatus, ExecReady, TextReply>;
using ControlChannel = Channel<ControlRequest, ControlReply>;

}  // namespace cordon
