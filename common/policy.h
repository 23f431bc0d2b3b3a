#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/describe.h"
#include "common/units.h"

namespace cordon {

struct Limits {
  uint64_t memory = 4 * kGiB;
  std::optional<double> cpus;  // Unset: an equal share when the host is busy.
  uint64_t pids = 512;
  uint64_t descriptors = 1024;
  uint64_t disk = 10 * kGiB;
  uint64_t timeout_ms = uint64_t{4} * 3'600'000;
  std::optional<double> budget;  // In dollars, for all providers together.
};
CORDON_FIELDS(Limits, memory, cpus, pids, descriptors, disk, timeout_ms, budget)

struct Workspace {
  std::string path;  // Empty: /work is an empty, disposable folder.
  bool in_place = false;
};
CORDON_FIELDS(Workspace, path, in_place)

// A host file or folder, shown read-only.
struct Mount {
  std::string source;
  std::string target;
};
CORDON_FIELDS(Mount, source, target)

// A stand-in key such as "none", for a local server, is no secret, and masking it would garble replies.
inline constexpr size_t kShortestSecret = 8;

// Where the CLI finds a secret. At most one field is set.
struct SecretSource {
  std::string env;
  std::string file;
  std::vector<std::string> command;

  explicit operator bool() const { return !env.empty() || !file.empty() || !command.empty(); }
};
CORDON_FIELDS(SecretSource, env, file, command)

struct LlmPolicy {
  std::string upstream;
  SecretSource secret;
  std::vector<std::string> models;  // Globs. Empty: any.
  std::vector<std::string> features;
  std::optional<double> max_usd;
  std::optional<uint64_t> max_total_tokens;
  std::optional<uint64_t> max_requests;
  std::optional<uint64_t> requests_per_minute;
};
CORDON_FIELDS(LlmPolicy, upstream, secret, models, features, max_usd, max_total_tokens, max_requests,
              requests_per_minute)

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

// All that a run may do. Whatever is not named here is refused.
struct Policy {
  std::string agent;
  Limits limits;
  Workspace workspace;
  std::vector<Mount> mounts;
  std::map<std::string, std::string> env;
  std::map<std::string, LlmPolicy> llm;  // By provider.
  std::string prices;                    // A file of them.
  std::vector<GitPolicy> git;
};
CORDON_FIELDS(Policy, agent, limits, workspace, mounts, env, llm, prices, git)

// Each throws if a run cannot have this. The CLI calls them to explain, and the launcher because it trusts no
// CLI.
void Validate(const Limits& limits);
void Validate(const Mount& mount);
void Validate(const LlmPolicy& llm);
void Validate(const GitPolicy& git);
void Validate(const Policy& policy);
void ValidateRunName(std::string_view name);

}  // namespace cordon
