#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <boost/json/fwd.hpp>

#include "common/changes.h"
#include "common/describe.h"
#include "common/ipv4.h"
#include "common/policy.h"
#include "common/route.h"
#include "common/usage.h"

// Everything that the parts say to one another. docs/architecture.md shows the order.
namespace cordon {

// ---- Any part to any other ----

struct Ok {};
CORDON_FIELDS(Ok)

struct Failure {
  std::string message;
};
CORDON_FIELDS(Failure, message)

// ---- Launcher and netplane ----

struct LeaseRequest {
  std::string run;
};
CORDON_FIELDS(LeaseRequest, run)

CORDON_FIELDS(Subnet, first)

// Carries the network namespace, then the gateway's sockets: for HTTP, for steered connections and for DNS.
// Lasts as long as the process that asked.
struct LeaseGranted {
  Subnet subnet;
  Ipv4Range pool;
  unsigned link_index = 0;
  uint16_t http_port = 0;

  std::string GatewayUrl() const {
    return "http://" + FormatIpv4(subnet.Gateway()) + ":" + std::to_string(http_port);
  }
};
CORDON_FIELDS(LeaseGranted, subnet, pool, link_index, http_port)

// All that the filters know about one run. The netplane stores it for the next netplane.
struct Wiring {
  std::string link;
  unsigned link_index = 0;
  Ipv4Range pool;
  Subnet subnet;
  uint16_t http_port = 0;
  uint16_t steered_port = 0;
  uint16_t dns_port = 0;
  std::vector<DirectRule> direct;
  uint32_t tripwire_uid = 0;
  int owner = 0;
  uint64_t owner_birth = 0;  // Tells it from a later process with that pid.
};
CORDON_FIELDS(Wiring, link, link_index, pool, subnet, http_port, steered_port, dns_port, direct, tripwire_uid,
              owner, owner_birth)

// Answered with Ok.
struct OpenDirect {
  std::vector<DirectRule> rules;
  std::vector<DenyRule> deny;
};
CORDON_FIELDS(OpenDirect, rules, deny)

// Ties a new connection to its process's lease, after the netplane has restarted. Answered with Ok.
struct LeaseResume {};
CORDON_FIELDS(LeaseResume)

// From now on, a process of this uid is killed if it executes a program. Answered with Ok.
struct ArmTripwire {
  uint32_t uid = 0;
};
CORDON_FIELDS(ArmTripwire, uid)

// This and PacketDropped come unasked.
struct Tripped {};
CORDON_FIELDS(Tripped)

// A sample: Drops has the exact counts.
struct PacketDropped {
  std::string reason;
  std::string protocol;
  std::string address;
  uint16_t port = 0;
};
CORDON_FIELDS(PacketDropped, reason, protocol, address, port)

struct DropsQuery {};
CORDON_FIELDS(DropsQuery)

struct Drops {
  std::map<std::string, uint64_t> by_reason;
};
CORDON_FIELDS(Drops, by_reason)

struct NetworkQuery {};
CORDON_FIELDS(NetworkQuery)

struct NetworkStatus {
  std::string pool;
  uint64_t free_subnets = 0;
  uint64_t leases = 0;
  uint64_t repairs = 0;  // Of filters that someone else removed.
  std::vector<std::string> overlapping_routes;
  std::string firewall_mend;  // What to run if the gateway's traffic does not arrive.
  std::string forward_mend;   // Set if direct rules are permitted, and the host drops what it would forward.
};
CORDON_FIELDS(NetworkStatus, pool, free_subnets, leases, repairs, overlapping_routes, firewall_mend,
              forward_mend)

// ---- CLI and launcher ----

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
};
CORDON_FIELDS(Refusal, door, subject, reason, count, needs)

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

// ---- Launcher and init ----

// Answered with Ok if the gateway can be reached.
struct ProbeGateway {
  Ipv4 address = 0;
  uint16_t port = 0;
  bool shares_kernel = false;
};
CORDON_FIELDS(ProbeGateway, address, port, shares_kernel)

struct Placement {
  std::string source;
  std::string target;
};
CORDON_FIELDS(Placement, source, target)

// Has the init move the folders into place, and the last time give up its capabilities. Answered with Ok.
struct Furnish {
  std::vector<Placement> placements;
  bool shares_kernel = false;  // It must then confine itself as gVisor would have.
  bool allows_setgid = false;
  bool is_last = true;
  bool rehearses = false;  // It has time to warm gVisor's caches.
};
CORDON_FIELDS(Furnish, placements, shares_kernel, allows_setgid, is_last, rehearses)

struct CommandExited {
  int status = 0;
};
CORDON_FIELDS(CommandExited, status)

// ---- To the gateway ----

// From the launcher. Carries the lease's sockets and the channel to the CLI.
struct GatewaySetup {
  Policy policy;
  LeaseGranted lease;
};
CORDON_FIELDS(GatewaySetup, policy, lease)

struct GatewayReady {
  std::string authority;
};
CORDON_FIELDS(GatewayReady, authority)

struct Credential {
  std::string token;     // What the agent holds.
  std::string secret;    // What the upstream gets in its place.
  std::string variable;  // Where the agent finds the token.
};
CORDON_FIELDS(Credential, token, secret, variable)

// From the CLI, over a socket pair that no daemon reads.
struct GatewaySecrets {
  std::map<std::string, Credential> llm;  // By provider.
  std::vector<Price> prices;
  std::string git_token;
  std::vector<std::string> git;   // For each repository. Empty if it has none, or a GitHub App.
  std::vector<Credential> allow;  // For each rule.
  Route route;
};
CORDON_FIELDS(GatewaySecrets, llm, prices, git_token, git, allow, route)

struct GitTokenRequest {
  uint64_t repository = 0;
};
CORDON_FIELDS(GitTokenRequest, repository)

// From the CLI: a GitHub App's installation token. The gateway sends it back once it has revoked it.
struct GitToken {
  uint64_t repository = 0;
  std::string secret;
  uint64_t lifetime_ms = 0;
  std::string api;
  std::string failure;  // If set, there is no token.
};
CORDON_FIELDS(GitToken, repository, secret, lifetime_ms, api, failure)

using Message =
    std::variant<Ok, Failure, LeaseRequest, LeaseGranted, LeaseResume, ArmTripwire, Tripped, PacketDropped,
                 DropsQuery, Drops, Wiring, NetworkQuery, NetworkStatus, RunRequest, SandboxReady,
                 StartCommand, SignalCommand, CommandSuspended, Refusal, RunEnded, ListRequest, RunInfo,
                 RunList, KillRequest, ProbeGateway, CommandExited, GatewaySetup, GatewaySecrets, LlmCall,
                 GitPush, GitTokenRequest, GitToken, OpenDirect, Access, Splice, GatewayReady, Grant,
                 CoverList, StopRun, RunStatus, ExecRequest, ExecReady, StoredQuery, StoredRuns, OpenStored,
                 Unsettled, RemoveStored, KeyQuery, MetricsQuery, Document, Shutdown, Furnish, Changes>;

std::string Encode(const Message& message);
boost::json::object FieldsOf(const Message& message);
// From a record's first line.
Policy PolicyFrom(const boost::json::value& fields);
Message Decode(std::string_view bytes);

}  // namespace cordon
