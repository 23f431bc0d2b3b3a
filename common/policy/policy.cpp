#include "common/policy/policy.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/guest.h"
#include "common/policy/rules.h"
#include "common/sys/files.h"

namespace cordon {
namespace {

constexpr size_t kMaxUpstreams = 64;
constexpr size_t kMaxMounts = 64;
constexpr ptrdiff_t kMaxWritableMounts = 8;
constexpr size_t kMaxCaches = 16;
constexpr size_t kMaxAlarms = 256;
constexpr size_t kMaxDirect = 64;  // Rules, and ports in each.

template <class T, class Format>
void RequireBetween(std::string_view name, T value, std::type_identity_t<T> least,
                    std::type_identity_t<T> most, Format format) {
  if (value >= least && value <= most) return;
  Fail("the {} limit is {}, but must be between {} and {}", name, format(value), format(least), format(most));
}

void RequireEncryption(const std::string& url, std::string_view other_fix = "") {
  const Origin origin = Url::Parse(url).origin;
  if (!origin.tls && !origin.IsLoopback())
    Fail("{} would get the key unencrypted; use https, or a server on loopback{}", url, other_fix);
}

void ValidateSecretForm(const AllowRule& rule) {
  if (rule.header.empty() || !IsMadeOf(rule.header, "-_")) Fail("\"{}\" cannot name a header", rule.header);
  const std::string scheme = rule.scheme.value_or("");
  if (!IsMadeOf(scheme, "-_=: ") || scheme.size() > 64)
    Fail("`scheme` is what stands before the secret, such as Bearer, Basic or none");
  if (!rule.username.empty() && !EqualsIgnoringCase(scheme, "basic"))
    Fail("`username` is for a Basic login; add scheme = \"Basic\"");
  if (rule.username.contains(':')) Fail("a username cannot hold a colon");
}

void ValidateAuthorize(const Policy& policy) {
  const AuthorizePolicy& authorize = policy.authorize;
  if (authorize.url().empty()) {
    if (authorize.secret || !authorize.subject.empty() || !authorize.model.empty() ||
        authorize.cache_ms != AuthorizePolicy().cache_ms ||
        authorize.timeout_ms != AuthorizePolicy().timeout_ms)
      Fail("[authorize] needs the engine's URL, as `opa` or `openfga`");
    return;
  }
  if (!authorize.opa.empty() && !authorize.openfga.empty())
    Fail("[authorize] takes `opa` or `openfga`, not both");
  const Url url = Url::Parse(authorize.url());
  if (!url.origin.tls && !url.origin.IsLoopback())
    Fail("anyone on the way to {} could answer for it; use https, or a server on loopback", authorize.url());
  if (!authorize.opa.empty() && !url.path.contains("/v1/data/"))
    Fail("`opa` takes the URL of a document, such as http://localhost:8181/v1/data/cordon/allow");
  if (!authorize.openfga.empty() && !url.path.contains("/stores/"))
    Fail("`openfga` takes the URL of a store, such as http://localhost:8080/stores/STORE_ID");
  if (!authorize.model.empty() && authorize.openfga.empty()) Fail("`model` in [authorize] is for `openfga`");
  if (authorize.timeout_ms == 0 || authorize.timeout_ms > 60'000)
    Fail("the engine's `timeout` must be between 1ms and 1m");
  if (authorize.cache_ms > 86'400'000) Fail("the engine's answers can be cached for at most 24h");
  if (!policy.direct.empty()) {
    Fail(
        "packets of a direct rule bypass the gateway, so [authorize] could not judge them; allow the host by "
        "name");
  }
}

void ValidateMounts(const Policy& policy) {
  if (policy.mounts.size() > kMaxMounts) Fail("a run can have at most {} mounts", kMaxMounts);
  if (std::ranges::count(policy.mounts, true, &Mount::writable) > kMaxWritableMounts)
    Fail("a run can have at most {} writable mounts", kMaxWritableMounts);
  for (const Mount& mount : policy.mounts) {
    Validate(mount);
    for (const Mount& other : policy.mounts) {
      if (&other != &mount && IsWithin(other.target, mount.target)) {
        Fail("the mounts at {} and {} overlap; give each a path of its own", mount.target, other.target);
      }
    }
  }
}

void ValidateCaches(const Policy& policy) {
  if (policy.caches.size() > kMaxCaches) Fail("a run can have at most {} caches", kMaxCaches);
  for (const Cache& cache : policy.caches) {
    Validate(cache);
    const auto overlaps = [&](const std::string& other) {
      return !other.empty() && (IsWithin(other, cache.target) || IsWithin(cache.target, other));
    };
    if (overlaps(policy.workspace.path) || std::ranges::any_of(policy.mounts, overlaps, &Mount::target) ||
        std::ranges::count_if(policy.caches, overlaps, &Cache::target) > 1) {
      Fail("the cache at {} overlaps the workspace, a mount or another cache; give it a path of its own",
           cache.target);
    }
  }
}

}  // namespace

void Validate(const Limits& limits) {
  const auto plain = [](auto number) { return fmt::format("{}", number); };
  RequireBetween("memory", limits.memory, 64 * kMiB, 16384 * kGiB, FormatSize);
  RequireBetween("cpus", limits.cpus.value_or(1), 0.1, 4096, plain);
  RequireBetween("pids", limits.pids, 4, 1'000'000, plain);
  RequireBetween("descriptors", limits.descriptors, 32, 1'048'576, plain);
  RequireBetween("disk", limits.disk, 8 * kMiB, 8192 * kGiB, FormatSize);
  RequireBetween("timeout", limits.timeout_ms, 1, Limits::kLongestTimeoutMs, FormatDuration);
  RequireBetween("connections", limits.connections, 2, 2048, plain);
  RequireBetween("connections_per_second", limits.connections_per_second, 2, 1'000'000, plain);
  RequireBetween("bandwidth", limits.bandwidth.value_or(kMiB), 8 * kKiB, 128 * kGiB,
                 [](uint64_t rate) { return FormatSize(rate) + "/s"; });
}

std::string GuestWorkspace(const Policy& policy) {
  const fs::path own = policy.workspace.path;
  const auto overlaps = [&](const fs::path& other) { return IsWithin(own, other) || IsWithin(other, own); };
  const auto is_in_the_way = [&](const Mount& mount) {
    const bool shows_it =
        mount.source == mount.target && !mount.writable && IsWithin(own.parent_path(), mount.target);
    return overlaps(mount.target) && !shows_it;
  };
  const bool is_usable = own.is_absolute() && IsPlainPath(own.native().substr(1)) &&
                         std::ranges::none_of(std::array{"/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64",
                                                         "/libx32", "/proc", "/run/cordon", "/sbin", "/sys",
                                                         "/usr/bin", "/usr/lib", "/var/run", guest::kWork},
                                              overlaps) &&
                         std::ranges::none_of(std::array{"/tmp", "/var/tmp", guest::kHome},
                                              [&](const char* scratch) { return IsWithin(scratch, own); }) &&
                         std::ranges::none_of(policy.mounts, is_in_the_way);
  return is_usable ? own : guest::kWork;
}

void Validate(const Mount& mount) {
  const fs::path target = mount.target;
  if (!target.is_absolute() || target.lexically_normal().native() != mount.target || !target.has_filename() ||
      mount.target.contains('\0')) {
    Fail("cannot mount at \"{}\"; give an absolute path such as /data", mount.target);
  }
  for (const fs::path own : {"/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run/cordon", "/sbin",
                             "/sys", "/usr", guest::kWork}) {
    if (IsWithin(target, own) || IsWithin(own, target)) {
      Fail("cannot mount at {}, as the sandbox needs {} for itself; use a path such as /data", mount.target,
           own.native());
    }
  }
  for (const fs::path scratch : {"/tmp", "/var/tmp", guest::kHome}) {
    if (IsWithin(scratch, target)) {
      Fail("a mount at {} would hide {}; use a path below that", mount.target, scratch.native());
    }
  }
}

void Validate(const Cache& cache) {
  if (cache.name.empty() || cache.name.size() > 64 || !IsMadeOf(cache.name, "_-"))
    Fail("\"{}\" cannot name a cache; use up to 64 letters, digits, dashes and underscores", cache.name);
  Validate(Mount{.target = cache.target});
}

void Validate(const LlmPolicy& llm) {
  if (llm.secret && !llm.upstream.empty())
    RequireEncryption(llm.upstream, ", or send no key with secret = false");
  if (!IsMadeOf(llm.region, "-") || llm.region != Lowercase(llm.region))
    Fail("\"{}\" is no region; write one such as us-east-1", llm.region);
  if (!IsMadeOf(llm.project, "-.:")) Fail("\"{}\" is no project's id", llm.project);
  if (llm.requests_per_minute == 0) Fail("requests_per_minute must be at least 1");
}

void Validate(const GitPolicy& git) {
  RequireEncryption(git.url);
  if (!git.github_app.empty() && !git.secret)
    Fail("github_app needs the App's key: secret = {{ file = \"app.pem\" }}");
  if (git.username.contains(':')) Fail("a username cannot hold a colon");
  for (const auto& pattern : git.push) {
    if (pattern.empty() || pattern.ends_with('/') ||
        pattern.find_first_of(" ,:?[^~\\") != std::string::npos) {
      Fail("\"{}\" can match no ref; write one pattern for each item, with * as the only wildcard", pattern);
    }
  }
}

void Validate(const AllowRule& rule) {
  if (rule.ports.empty()) Fail("`ports` is empty; name some, or leave the key out for 80 and 443");
  if (rule.secret && rule.placeholder.empty())
    Fail("a secret needs a `placeholder`: the variable that the agent will find it in");
  if (!rule.secret && !rule.placeholder.empty()) Fail("a placeholder needs a `secret` to stand for");
  if (rule.secret && rule.host == "*") Fail("a secret cannot be for every host; name its own");
  ValidateSecretForm(rule);
  if (rule.from_ms && rule.until_ms && *rule.from_ms >= *rule.until_ms)
    Fail("`from` must come before `until`");
  if (rule.uses == 0) Fail("`uses` must be at least 1");
  if (rule.ask_timeout_ms > 600'000) Fail("ask_timeout can be at most 10m, as clients wait no longer");
  if (const auto address = Address::Parse(rule.host); address && ScopeOf(*address) == Scope::kForbidden) {
    Fail("{} is link-local or reserved, and can never be allowed", rule.host);
  }
  if (IsInternal(rule.host) && rule.host != kHostService && !PeerOf(rule.host)) {
    Fail("the names under cordon.internal are {} and NAME.run.cordon.internal", kHostService);
  }
  for (const auto& path : rule.paths) {
    if (!path.starts_with('/') || path.find_first_of("?# ") != std::string::npos) {
      Fail("\"{}\" can match no path; write one like /api/**, with no host or query", path);
    }
  }
}

void Validate(const DirectRule& rule) {
  if (rule.range.prefix > 32 || (rule.range.first & ~rule.range.Mask()) != 0)
    Fail("a direct rule's range is malformed");
  if (rule.ports.empty() || rule.ports.size() > kMaxDirect)
    Fail("a direct rule needs from 1 to {} `ports`", kMaxDirect);
}

std::string NormalRepositoryName(std::string_view host_and_path) {
  while (host_and_path.ends_with('/')) host_and_path.remove_suffix(1);
  if (host_and_path.ends_with(".git")) host_and_path.remove_suffix(4);
  return Lowercase(host_and_path);
}

std::string RepositoryName(const std::string& url) {
  const Url parsed = Url::Parse(url);
  return NormalRepositoryName(parsed.origin.Authority() + parsed.path);
}

void Validate(const Policy& policy) {
  Validate(policy.limits);
  ValidateAuthorize(policy);
  ValidateCaches(policy);
  if (policy.workspace.in_place && policy.workspace.path.empty()) Fail("--in-place needs --workspace DIR");
  if (policy.root && policy.runtime == "crun")
    Fail("--root needs gVisor, as under crun that root would face the host's own kernel");
  if (policy.alarm.size() > kMaxAlarms) Fail("a policy can have at most {} alarms", kMaxAlarms);
  if (!policy.alarm.empty() && (!policy.alarms || policy.runtime == "crun"))
    Fail("[[alarm]] needs gVisor, and `alarms` left on");
  ValidateMounts(policy);
  if (policy.llm.size() > kMaxUpstreams)
    Fail("a run can have at most {} upstreams for models", kMaxUpstreams);
  for (const auto& [name, llm] : policy.llm) {
    if (name.empty() || name.size() > 32 || name == "git" || !IsMadeOf(name, "-") ||
        name != Lowercase(name) || isalpha(name.front()) == 0) {
      Fail(R"("{}" cannot name an upstream; use a short word of letters, digits and dashes, and not "git")",
           name);
    }
    Validate(llm);
  }
  if (policy.allow.size() + policy.deny.size() > kMaxHostRules)
    Fail("a policy can have at most {}", Count(kMaxHostRules, "rule"));
  if (policy.direct.size() > kMaxDirect) Fail("a policy can have at most {} direct rules", kMaxDirect);
  for (const AllowRule& rule : policy.allow) Validate(rule);
  for (const DirectRule& rule : policy.direct) Validate(rule);
  std::set<std::string> repositories;
  for (const GitPolicy& git : policy.git) {
    Validate(git);
    if (!repositories.insert(RepositoryName(git.url)).second)
      Fail("{} is listed twice; give it one [[git]]", git.url);
  }
}

void ValidateRunName(std::string_view name) {
  if (name.size() > 64 || name.starts_with('-') || name == "last" || !IsMadeOf(name, "._-")) {
    Fail(
        "\"{}\" cannot name a run; use up to 64 letters, digits, dots, dashes and underscores, and not "
        "\"last\"",
        name);
  }
}

}  // namespace cordon
