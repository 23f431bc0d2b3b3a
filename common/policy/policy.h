#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/base/units.h"
#include "common/net/ipv4.h"

namespace cordon {

struct Limits {
  static constexpr int64_t kLongestTimeoutMs = int64_t{365} * 86'400'000;

  uint64_t memory = 4 * kGiB;
  std::optional<double> cpus;  // Unset: an equal share when the host is busy.
  uint64_t pids = 512;
  uint64_t descriptors = 1024;
  uint64_t disk = 10 * kGiB;
  uint64_t timeout_ms = uint64_t{4} * 3'600'000;
  std::optional<double> budget;  // In dollars, for all providers together.
  uint64_t connections = 256;
  uint64_t connections_per_second = 1000;
  std::optional<uint64_t> upload;     // Bytes sent out, through all doors together.
  std::optional<uint64_t> output;     // Bytes of stdout and stderr.
  std::optional<uint64_t> bandwidth;  // Bytes a second, each way.
};
CORDON_FIELDS(Limits, memory, cpus, pids, descriptors, disk, timeout_ms, budget, connections,
              connections_per_second, upload, output, bandwidth)

struct Workspace {
  std::string path;  // Empty: /work is an empty, disposable folder.
  bool in_place = false;
  std::vector<std::string> hide;     // Globs, beside the well-known secret files.
  std::vector<std::string> show;     // Globs of well-known secret files that are not hidden.
  std::vector<std::string> protect;  // Globs, beside the files that tools run unasked.
  bool allow_home = false;
};
CORDON_FIELDS(Workspace, path, in_place, hide, show, protect, allow_home)

// A host file or folder, shown read-only or copy-on-write.
struct Mount {
  std::string source;
  std::string target;
  bool writable = false;
};
CORDON_FIELDS(Mount, source, target, writable)

// A folder that one project's runs share, and that outlives them.
struct Cache {
  std::string name;
  std::string target;
};
CORDON_FIELDS(Cache, name, target)

// A stand-in key such as "none", for a local server, is no secret, and masking it would garble replies.
inline constexpr size_t kShortestSecret = 8;

// Where the CLI finds a secret. At most one field is set.
struct SecretSource {
  std::string env;
  std::string file;
  std::vector<std::string> command;

  std::string value;  // From a package manager's configuration. Not among the fields that are sent.

  explicit operator bool() const {
    return !env.empty() || !file.empty() || !command.empty() || !value.empty();
  }
};
CORDON_FIELDS(SecretSource, env, file, command)

// One upstream of a model provider.
struct LlmPolicy {
  std::string provider;  // Empty: the one that the upstream is named after.
  std::string upstream;
  std::string usual_url;  // The provider's own, which a client that ignores its base URL calls.
  std::string region;
  std::string project;
  std::string profile;  // Of AWS.
  SecretSource secret;
  std::string login;                // The user's, which is used if there is no `secret`.
  std::vector<std::string> models;  // Globs. Empty: any.
  std::vector<std::string> features;
  std::optional<double> max_usd;
  std::optional<uint64_t> max_total_tokens;
  std::optional<uint64_t> max_requests;
  std::optional<uint64_t> requests_per_minute;
  bool keyless = false;  // Only the CLI needs it, to leave `secret` without its default.

  std::string ProviderOr(const std::string& own_name) const { return provider.empty() ? own_name : provider; }
};
CORDON_FIELDS(LlmPolicy, provider, upstream, usual_url, region, project, profile, secret, login, models,
              features, max_usd, max_total_tokens, max_requests, requests_per_minute)

struct GitPolicy {
  std::string url;                // In its HTTP form.
  std::string given_url;          // As the user wrote it.
  std::vector<std::string> push;  // Globs of branches, or of whole refs if they start with refs/.
  bool allow_force = false;
  bool allow_delete = false;
  SecretSource secret;
  std::string username = "x-access-token";
  std::string github_app;  // If set, `secret` is this App's key.
};
CORDON_FIELDS(GitPolicy, url, given_url, push, allow_force, allow_delete, secret, username, github_app)

// The same for every way to write one repository: "github.com/acme/widgets".
std::string RepositoryName(const std::string& url);
std::string NormalRepositoryName(std::string_view host_and_path);

struct AllowRule {
  std::string host;  // A name, *.suffix, * or an address.
  std::vector<uint16_t> ports = {80, 443};
  bool is_private = false;
  std::vector<std::string> methods;  // Empty: any.
  std::vector<std::string> paths;    // Globs. Empty: any.
  SecretSource secret;
  std::string placeholder;  // The agent's variable. Set if there is a secret.
  std::string header = "Authorization";
  std::optional<std::string> scheme;  // What stands before the secret. Unset: Bearer, in Authorization alone.
  std::string username;               // For the scheme Basic.
  bool follow_redirects = false;
  bool ask = false;
  uint64_t ask_timeout_ms = 60'000;
  std::optional<uint64_t> uses;
  std::optional<int64_t> from_ms;  // Since the epoch.
  std::optional<int64_t> until_ms;
  std::string origin;  // The file and line, or the flag.

  bool IsNarrow() const { return !methods.empty() || !paths.empty(); }
  bool Intercepts() const { return IsNarrow() || !placeholder.empty() || follow_redirects; }
};
CORDON_FIELDS(AllowRule, host, ports, is_private, methods, paths, secret, placeholder, header, scheme,
              username, follow_redirects, ask, ask_timeout_ms, uses, from_ms, until_ms, origin)

struct DenyRule {
  std::string host;             // As in an AllowRule, or a range of addresses.
  std::vector<uint16_t> ports;  // Empty: all.
  std::string origin;
};
CORDON_FIELDS(DenyRule, host, ports, origin)

// Packets that bypass the gateway.
struct DirectRule {
  Ipv4Range range;
  std::vector<uint16_t> ports;
  bool udp = false;
};
CORDON_FIELDS(DirectRule, range, ports, udp)

struct PublishedPort {
  uint16_t outside = 0;  // On the host's loopback.
  uint16_t inside = 0;
};
CORDON_FIELDS(PublishedPort, outside, inside)

// The system calls that an alarm can be for: those that ordinary work has no use for.
inline constexpr std::string_view kWatchedCalls =
    "bpf chroot finit_module init_module kexec_load keyctl mount open_by_handle_at pivot_root "
    "process_vm_writev ptrace reboot setns swapon umount2 unshare";

// An action inside the sandbox that raises an alarm.
struct AlarmRule {
  std::string on;       // exec, open or call.
  std::string pattern;  // A glob of paths, or of the names of system calls.
  bool kills = false;
};
CORDON_FIELDS(AlarmRule, on, pattern, kills)

// What becomes of credential-shaped text in the command's output. Stored logs are always masked.
struct OutputPolicy {
  std::string live = "pass";          // Or mask, or stop.
  std::vector<std::string> patterns;  // In RE2, beside the built-in ones.
};
CORDON_FIELDS(OutputPolicy, live, patterns)

// An outside service that must agree to whatever the policy allows. At most one of the two URLs is set.
struct AuthorizePolicy {
  std::string opa;      // Of a document in OPA's data API.
  std::string openfga;  // Of a store.
  std::string model;    // The id of an OpenFGA authorization model.
  std::string subject;
  SecretSource secret;
  uint64_t cache_ms = 10'000;
  uint64_t timeout_ms = 2'000;

  const std::string& url() const { return opa.empty() ? openfga : opa; }
};
CORDON_FIELDS(AuthorizePolicy, opa, openfga, model, subject, secret, cache_ms, timeout_ms)

inline constexpr size_t kMaxHostRules = 10'000;  // Allow and deny rules together.

// All that a run may do. Whatever is not named here is refused.
struct Policy {
  std::string agent;
  std::string tier = "standard";
  std::string runtime = "gvisor";
  std::string image;
  std::string workdir;
  std::optional<bool> bring;  // The caller's settings and toolchains. Unset: only for an agent.
  bool keep_home = false;     // An agent's is always kept.
  bool root = false;          // The command is root, on a root file system that it can change.
  bool pauses_on_timeout = false;
  Limits limits;
  Workspace workspace;
  std::vector<Mount> mounts;
  std::vector<Cache> caches;
  std::map<std::string, std::string> env;
  std::map<std::string, LlmPolicy> llm;  // By the name of the upstream.
  std::string prices;                    // A file of them.
  std::vector<GitPolicy> git;
  std::vector<AllowRule> allow;
  std::vector<DenyRule> deny;
  std::vector<DirectRule> direct;
  std::vector<std::string> packages;
  std::vector<PublishedPort> publish;
  bool publish_to_all = false;
  AuthorizePolicy authorize;
  bool alarms = true;
  std::vector<AlarmRule> alarm;
  OutputPolicy output;

  bool Brings() const { return bring.value_or(!agent.empty()); }
  // How long a run may outlast its time limit, so that its holder can pause it.
  std::chrono::minutes PauseGrace() const { return std::chrono::minutes(pauses_on_timeout ? 10 : 0); }
  bool KeepsHome() const { return keep_home || root || !agent.empty(); }
};
CORDON_FIELDS(Policy, agent, tier, runtime, image, workdir, bring, keep_home, root, pauses_on_timeout, limits,
              workspace, mounts, caches, env, llm, prices, git, allow, deny, direct, packages, publish,
              publish_to_all, authorize, alarms, alarm, output)

// The workspace's path inside: its own, unless the sandbox or a mount needs that. Then it is only at /work.
std::string GuestWorkspace(const Policy& policy);

// Each throws if the value is not valid. The client calls them for an early error, and the launcher again
// because it trusts no client.
void Validate(const Limits& limits);
void Validate(const Mount& mount);
void Validate(const Cache& cache);
void Validate(const LlmPolicy& llm);
void Validate(const GitPolicy& git);
void Validate(const AllowRule& rule);
void Validate(const DirectRule& rule);
void Validate(const Policy& policy);
void ValidateRunName(std::string_view name);

}  // namespace cordon
