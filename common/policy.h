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
};
CORDON_FIELDS(Limits, memory, cpus, pids, descriptors, disk, timeout_ms)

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
};
CORDON_FIELDS(LlmPolicy, upstream, secret)

// All that a run may do. Whatever is not named here is refused.
struct Policy {
  std::string agent;
  Limits limits;
  Workspace workspace;
  std::vector<Mount> mounts;
  std::map<std::string, std::string> env;
  std::map<std::string, LlmPolicy> llm;  // By provider.
};
CORDON_FIELDS(Policy, agent, limits, workspace, mounts, env, llm)

// Each throws if a run cannot have this. The CLI calls them to explain, and the launcher because it trusts no
// CLI.
void Validate(const Limits& limits);
void Validate(const Mount& mount);
void Validate(const LlmPolicy& llm);
void Validate(const Policy& policy);
void ValidateRunName(std::string_view name);

}  // namespace cordon
