// Between the CLI and a launcher, about runs that are live or have ended.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/policy/policy.h"
#include "common/protocol/run.h"

namespace cordon {

struct ListRequest {
  bool with_status = false;
};
CORDON_FIELDS(ListRequest, with_status)

struct RunInfo {
  std::string id;
  std::string name;
  uint32_t owner = 0;
  int64_t started_ms = 0;  // Since the epoch.
  std::string address;
  std::vector<std::string> command;
  int launcher = 0;
  bool warm = false;
};
CORDON_FIELDS(RunInfo, id, name, owner, started_ms, address, command, launcher, warm)

// A live run, at this moment.
struct RunStatus {
  RunInfo info;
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
CORDON_FIELDS(RunStatus, info, parked, cpu_us, memory, sent, received, spend, budget, refused, last_refusal,
              asking, grants)

struct RunList {
  std::vector<RunStatus> runs;
};
CORDON_FIELDS(RunList, runs)

// Answered with ExecReady.
struct ExecRequest {
  std::string run;
  std::string program;  // For the record.
  bool terminal = false;
};
CORDON_FIELDS(ExecRequest, run, program, terminal)

// Carries a channel to an init, which takes a StartCommand, and then the terminal's master side if one was
// asked for.
struct ExecReady {
  std::map<std::string, std::string> env;
  OutputPolicy output;
};
CORDON_FIELDS(ExecReady, env, output)

// A run that is live or has ended, as its folder's name tells of it.
struct StoredRun {
  std::string id;
  std::string name;
  uint32_t owner = 0;
  int64_t started_ms = 0;
  bool has_changes = false;
};
CORDON_FIELDS(StoredRun, id, name, owner, started_ms, has_changes)

// Answered with StoredRuns: the one that is named, or else all.
struct StoredQuery {
  std::string run;
};
CORDON_FIELDS(StoredQuery, run)

struct StoredRuns {
  std::vector<StoredRun> runs;
};
CORDON_FIELDS(StoredRuns, runs)

// Answered with Ok, which carries the part's files, read-only.
struct OpenStored {
  enum class Part : uint8_t { kRecord, kLog, kChanges };
  BOOST_DESCRIBE_NESTED_ENUM(Part, kRecord, kLog, kChanges)

  std::string run;
  Part part = Part::kRecord;
};
CORDON_FIELDS(OpenStored, run, part)

// The answer to OpenStored if a crash left the changes on their disk. The CLI then sends the folders: its
// mount namespace, the workspace and perhaps its git folder.
struct Unsettled {
  std::string workspace;
  std::string git_dir;
  int64_t started_ns = 0;
  std::vector<std::string> covered;
};
CORDON_FIELDS(Unsettled, workspace, git_dir, started_ns, covered)

struct RemoveStored {
  std::string run;
};
CORDON_FIELDS(RemoveStored, run)

// Both are answered with a Document.
struct KeyQuery {};
CORDON_FIELDS(KeyQuery)
struct MetricsQuery {};
CORDON_FIELDS(MetricsQuery)
struct Document {
  std::string text;
};
CORDON_FIELDS(Document, text)

// From root: end every run.
struct Shutdown {};
CORDON_FIELDS(Shutdown)

// SIGKILL ends the run, and is answered once it is gone. Any other signal goes to the command.
struct KillRequest {
  std::string run;
  int signal = 0;
};
CORDON_FIELDS(KillRequest, run, signal)

// More reach for a live run, from the CLI by way of the launcher, which answers with a Document. The gateway
// is sent it again, as `revoked`, when it ends, and answers both with Ok.
struct Grant {
  std::string run;
  uint64_t number = 0;
  std::vector<AllowRule> allow;
  std::vector<std::string> push;
  double dollars = 0;
  bool once = false;
  std::optional<int64_t> until_ms;
  bool revoked = false;
};
CORDON_FIELDS(Grant, run, number, allow, push, dollars, once, until_ms, revoked)

}  // namespace cordon
