#include "common/policy/door_table.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon {
namespace {

constexpr std::string_view kApiVersion = "/v1";

// What some server may take the path for. Unset if that cannot be known.
std::optional<std::string> LoosestReading(std::string_view path) {
  const auto reading = LooseReading(path);
  return reading ? std::optional(Lowercase(*reading)) : std::nullopt;
}

// The path below `base`, from any /v1 on, if the request may be for the API at `base`.
std::optional<std::string> ApiPath(std::string_view base, std::string_view path) {
  if (base.ends_with(kApiVersion)) base.remove_suffix(kApiVersion.size());
  if (path.starts_with(std::string(base) + "/")) return std::string(path.substr(base.size()));
  // In another spelling, it is no endpoint that the door knows, and is refused there.
  const auto reading = LoosestReading(path);
  if (!reading || reading->starts_with(Lowercase(PercentDecoded(base)) + "/")) return "/" + std::string(path);
  return std::nullopt;
}

bool Matches(const Destination& listed, const Destination& asked) {
  return listed.host == asked.host && (!asked.port || listed.port == asked.port);
}

}  // namespace

size_t GitActionStart(std::string_view path) {
  for (const std::string_view action : {"/info/refs", "/git-upload-pack", "/git-receive-pack"}) {
    if (path.ends_with(action)) return path.size() - action.size();
  }
  return std::min(path.find("/info/lfs/"), path.size());
}

DoorTable::DoorTable(const Policy& policy) {
  for (const auto& [name, llm] : policy.llm) {
    if (!llm.upstream.empty()) Add(name, Url::Parse(llm.upstream));
    if (llm.usual_url.empty()) continue;
    // With another upstream, the provider's own host is left to a rule that has a key for it.
    const Url usual = Url::Parse(llm.usual_url);
    const auto has_key = [&](const AllowRule& rule) {
      return !rule.placeholder.empty() && MatchesHost(rule.host, usual.origin.host);
    };
    if (std::ranges::none_of(policy.allow, has_key)) Add(name, usual);
  }
  for (const GitPolicy& git : policy.git) AddRepository(git);
}

void DoorTable::AddRepository(const GitPolicy& git) {
  Add(kGitDoor, {Url::Parse(git.url).origin});
  repositories_.insert(RepositoryName(git.url));
}

void DoorTable::Add(std::string_view door, const Url& upstream) {
  const Origin& origin = upstream.origin;
  std::vector<Destination> names = {{NormalHost(origin.host), origin.port}};
  if (origin.tls && origin.port == 443) names.push_back({names.front().host, 80});
  if (origin.IsLoopback()) names.push_back({std::string(kHostService), origin.port});
  for (const Destination& name : names) {
    const auto is_same = [&](const Entry& entry) {
      return entry.door == door && Matches(entry.destination, name);
    };
    if (std::ranges::none_of(entries_, is_same)) entries_.push_back({std::string(door), name, upstream});
  }
}

bool DoorTable::Has(const Destination& destination) const {
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return Matches(entry.destination, destination); });
}

std::vector<std::string> DoorTable::Hosts() const {
  std::vector<std::string> hosts(entries_.size());
  std::ranges::transform(entries_, hosts.begin(), [](const Entry& entry) { return entry.destination.host; });
  return hosts;
}

// A forge knows a repository by many names, so every push to it goes to the door, listed or not.
std::optional<DoorTable::Claim> DoorTable::ClaimForGit(const Entry& entry, const RequestLine& request) const {
  const std::string authority = entry.upstream.origin.Authority();
  Claim claim{entry.door, "/" + authority + std::string(request.path)};
  const std::string reading = LoosestReading(request.path).value_or(Lowercase(PercentDecoded(request.path)));
  const bool only_reads = request.method == "GET" || request.method == "HEAD";
  if ((!only_reads && reading.contains("/git-receive-pack")) ||
      Lowercase(PercentDecoded(request.query)).contains("service=git-receive-pack"))
    return claim;
  const size_t action = GitActionStart(reading);
  if (action == reading.size()) return std::nullopt;
  claim.gives_way_to_rules =
      !repositories_.contains(NormalRepositoryName(authority + reading.substr(0, action)));
  return claim;
}

std::vector<DoorTable::Claim> DoorTable::ClaimsOn(const Destination& destination,
                                                  const RequestLine& request) const {
  std::vector<Claim> claims;
  for (const Entry& entry : entries_) {
    if (!Matches(entry.destination, destination)) continue;
    if (entry.door == kGitDoor) {
      if (auto claim = ClaimForGit(entry, request)) return {std::move(*claim)};
    } else if (auto path = ApiPath(entry.upstream.path, request.path)) {
      claims.push_back({entry.door, std::move(*path)});
    }
  }
  return claims;
}

}  // namespace cordon
