// Between the CLI and a launcher, over one run's life, and the events that its gateway reports.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/policy/policy.h"
#include "common/policy/usage.h"
#include "common/protocol/netplane.h"

namespace cordon {

// Carries the gateway's end of the CLI's socket pair, the CLI's mount namespace, each of the policy's mounts,
// and then those that there are of the workspace, its git folder and the image.
struct RunRequest {
  std::string name;
  std::vector<std::string> command;
  Policy policy;
  bool terminal = false;
  bool detached = false;
  std::string git_dir;  // Of a linked worktree or a submodule.
};
CORDON_FIELDS(RunRequest, name, command, policy, terminal, detached, git_dir)

// Something mounted over a path of the workspace.
struct Cover {
  enum class Kind : uint8_t { kHidden, kReplaced, kReadOnly, kPinned };
  BOOST_DESCRIBE_NESTED_ENUM(Kind, kHidden, kReplaced, kReadOnly, kPinned)

  std::string path;
  Kind kind = Kind::kHidden;
  std::string content;  // For kReplaced.
};
CORDON_FIELDS(Cover, path, kind, content)

// The command gets at nothing in the workspace until these have come.
struct CoverList {
  std::vector<Cover> covers;
};
CORDON_FIELDS(CoverList, covers)

// The CLI has seen a reason to end the run.
struct StopRun {
  std::string cause;
};
CORDON_FIELDS(StopRun, cause)

// Carries the terminal's master side if one was asked for, or the log for a detached run.
struct SandboxReady {
  std::string id;
  std::string gateway_url;
  std::string authority;  // The certificate of the run's CA, if it has one.
};
CORDON_FIELDS(SandboxReady, id, gateway_url, authority)

// The launcher passes this on to the init. Carries the pipes.
struct StartCommand {
  static constexpr int kTerminal = -1;

  std::vector<std::string> argv;
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> home_files;                // Path below the home folder, and content.
  std::map<std::string, std::string> home_links;                // Path below the home folder, and target.
  std::array<int, 3> streams{kTerminal, kTerminal, kTerminal};  // Which pipe is stdin, stdout and stderr.
  std::string folder = "/work";
};
CORDON_FIELDS(StartCommand, argv, env, home_files, home_links, streams, folder)

struct SignalCommand {
  int signal = 0;
  bool whole_group = false;  // As a terminal sends it.
};
CORDON_FIELDS(SignalCommand, signal, whole_group)

// From the init, by way of the launcher.
struct CommandSuspended {};
CORDON_FIELDS(CommandSuspended)

// Something that the gateway would not do, or could not.
struct Refusal {
  std::string door;
  std::string subject;
  std::string reason;  // Names the deciding rule and what would allow it.
  uint64_t count = 1;
  std::map<std::string, std::string> needs;  // What a policy would have to name, such as a host and a port.
  std::string code;                          // A RefusalCode's name. Empty in the records of Cordon 0.1.
};
CORDON_FIELDS(Refusal, door, subject, reason, count, needs, code)

// A name that the gateway resolved, a connection that it made, a request that it judged, or one that it holds
// for the user's word.
struct Access {
  std::string kind;  // name, connection, request, ask or repository.
  std::string host;
  uint16_t port = 0;
  std::string address;
  std::string method;
  std::string path;
  std::string rule;
};
CORDON_FIELDS(Access, kind, host, port, address, method, path, rule)

// Carries a socket, which the init joins to a port on the sandbox's loopback. The gateway names another run.
struct Splice {
  std::string run;
  uint16_t port = 0;
};
CORDON_FIELDS(Splice, run, port)

struct LlmCall {
  std::string provider;
  std::string model;
  int status = 0;  // The provider's, or 0 if it gave none.
  Usage usage;
  double usd = 0;
  bool estimated = false;  // It ended before the provider said what it had used.
  bool unpriced = false;
};
CORDON_FIELDS(LlmCall, provider, model, status, usage, usd, estimated, unpriced)

struct Spend {
  uint64_t calls = 0;
  uint64_t estimated_calls = 0;
  uint64_t unpriced_calls = 0;
  Usage usage;
  double usd = 0;
};
CORDON_FIELDS(Spend, calls, estimated_calls, unpriced_calls, usage, usd)

// A ref that a server has updated.
struct GitPush {
  std::string repository;
  std::string ref;
  std::string from;
  std::string to;
};
CORDON_FIELDS(GitPush, repository, ref, from, to)

enum class Ending : uint8_t { kExited, kTimedOut, kKilled, kFailed };
BOOST_DESCRIBE_ENUM(Ending, kExited, kTimedOut, kKilled, kFailed)
constexpr auto NamesOf(Ending /*tag*/) { return std::array{"exited", "timed_out", "killed", "failed"}; }

// Sent once the sandbox and the gateway are dead.
struct RunEnded {
  std::string id;
  uint64_t duration_ms = 0;
  Ending ending = Ending::kFailed;
  int status = 0;
  std::string cause;  // For kKilled and kFailed.
  bool out_of_memory = false;
  bool out_of_disk = false;
  std::vector<Refusal> refusals;
  Drops drops;
  Spend spend;
  std::vector<GitPush> pushes;
  uint64_t alarms = 0;
  uint64_t changed_files = 0;
  bool changed_git = false;
};
CORDON_FIELDS(RunEnded, id, duration_ms, ending, status, cause, out_of_memory, out_of_disk, refusals, drops,
              spend, pushes, alarms, changed_files, changed_git)

}  // namespace cordon
