#include "client/policy/suggest.h"

#include <algorithm>
#include <set>

#include "client/policy/text.h"
#include "common/base/codec.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/policy/rules.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

template <class T>
void AddOnce(std::vector<T>& items, const std::type_identity_t<T>& item) {
  if (std::ranges::count(items, item) == 0) items.push_back(item);
}

std::string TextAt(const json::value& object, std::string_view key) {
  return std::string(TextOf(Field(object, key)));
}

class Suggestion {
 public:
  explicit Suggestion(Policy recorded) : recorded_(std::move(recorded)), policy_(recorded_) {
    policy_.tier = "standard";
    policy_.env.clear();
    policy_.output.patterns.clear();
    policy_.llm.clear();
    policy_.git.clear();
    policy_.allow.clear();
    std::erase_if(policy_.mounts, [&](const Mount& mount) {
      return !policy_.agent.empty() && IsWithin(mount.target, "/opt/agent");
    });
  }

  void Take(const json::value& line) {
    const std::string kind = TextAt(line, "kind");
    const auto port = static_cast<uint16_t>(CountOf(Field(line, "port")).value_or(0));
    if (kind == "connection" || kind == "request") Reach({TextAt(line, "host"), port}, line);
    if (kind == "llm") AddOnce(Provider(TextAt(line, "provider")).models, TextAt(line, "model"));
    if (kind == "repository") Repository(TextAt(line, "host"));
    if (kind == "push") Push(Repository(TextAt(line, "repository")), TextAt(line, "ref"));
    if (kind == "refusal") Refused(TextAt(line, "door"), Field(line, "needs"));
    if (kind == "drop" && TextAt(line, "reason") == "destination" && port != 0) {
      remarks_.insert(fmt::format("# It also tried {}:{}/{}, which only a [[direct]] rule can allow.\n",
                                  TextAt(line, "address"), port, TextAt(line, "protocol")));
    }
  }

  std::string Text() {
    for (const std::string& name : looked_up_) {
      if (std::ranges::count(policy_.allow, name, &AllowRule::host) > 0) continue;
      policy_.allow.push_back(
          {.host = name, .origin = "NEW: the run was refused its lookup, so these ports are a guess."});
    }
    for (const auto& [name, value] : recorded_.env)
      remarks_.insert(fmt::format("# The record has no value for env.{}.\n", Printable(name)));
    if (!recorded_.output.patterns.empty())
      remarks_.insert("# The record has no text for output.patterns; copy them from the run's policy.\n");
    return "# The agent chose what it tried. Read every rule before you use this.\n" +
           Join({remarks_.begin(), remarks_.end()}, "") + PolicyToml(policy_);
  }

 private:
  LlmPolicy& Provider(const std::string& name) {
    const auto [entry, is_new] = policy_.llm.try_emplace(name, recorded_.llm[name]);
    if (is_new) entry->second.models.clear();
    return entry->second;
  }

  GitPolicy& Repository(const std::string& url) {
    const auto name_of = [](const GitPolicy& git) { return RepositoryName(git.url); };
    if (const auto known = std::ranges::find(policy_.git, RepositoryName(url), name_of);
        known != policy_.git.end())
      return *known;
    const auto listed = std::ranges::find(recorded_.git, RepositoryName(url), name_of);
    GitPolicy& git = policy_.git.emplace_back(listed == recorded_.git.end() ? GitPolicy{url, url} : *listed);
    git.push.clear();
    return git;
  }

  static void Push(GitPolicy& git, const std::string& ref) {
    std::erase(git.push, "agent/*");
    AddOnce(git.push, ref.starts_with("refs/heads/") ? ref.substr(11) : ref);
  }

  void Refused(const std::string& door, const json::value& needs) {
    const std::string host = NormalHost(TextAt(needs, "host"));
    if (!host.empty() && TextAt(needs, "port").empty() && !IsInternal(host)) looked_up_.insert(host);
    if (!host.empty() && !TextAt(needs, "port").empty())
      Reach({host, ParsePort(TextAt(needs, "port"))}, needs);
    if (!TextAt(needs, "model").empty()) AddOnce(Provider(door).models, TextAt(needs, "model"));
    if (!TextAt(needs, "feature").empty()) AddOnce(Provider(door).features, TextAt(needs, "feature"));
    if (TextAt(needs, "repository").empty()) return;
    BestEffort([&] {
      GitPolicy& git = Repository(TextAt(needs, "repository"));
      const std::string flag = TextAt(needs, "flag");
      if (!TextAt(needs, "ref").empty()) Push(git, TextAt(needs, "ref"));
      if (flag == "push" && git.push.empty())
        git.push = {"agent/*"};  // Git was stopped before it named a ref.
      git.allow_force = git.allow_force || flag == "allow-force";
      git.allow_delete = git.allow_delete || flag == "allow-delete";
    });
  }

  // A rule of the run's own is narrowed to the host, so that its secret and its other limits stay.
  void Reach(const Destination& destination, const json::value& event) {
    const std::string method = TextAt(event, "method");
    const std::string path = TextAt(event, "path");
    if (TextAt(event, "rule") == "--packages") return;
    const auto own = std::ranges::find_if(recorded_.allow, [&](const AllowRule& rule) {
      return MatchesHost(rule.host, destination.host) && rule.origin != "--packages";
    });
    AllowRule wanted = own == recorded_.allow.end() ? AllowRule() : *own;
    const bool is_narrow = wanted.IsNarrow() && !method.empty();
    wanted = {destination.host,
              {},
              wanted.is_private,
              is_narrow ? std::vector{method} : std::vector<std::string>(),
              {},
              wanted.secret,
              wanted.placeholder,
              wanted.header};

    auto rule = std::ranges::find_if(policy_.allow, [&](const AllowRule& made) {
      return made.host == wanted.host && made.methods == wanted.methods;
    });
    if (rule == policy_.allow.end()) rule = policy_.allow.insert(rule, wanted);
    AddOnce(rule->ports, *destination.port);
    if (TextAt(event, "kind").empty()) {
      rule->origin = rule->secret ? "NEW: the run was refused this, and it would carry your secret."
                                  : "NEW: the run was refused this.";
    }
    if (is_narrow) AddOnce(rule->paths, Replaced(path, "*", "%2A"));
    const auto address = Address::Parse(TextAt(event, "address"));
    rule->is_private = rule->is_private || TextAt(event, "private") == "true" ||
                       (address && ScopeOf(*address) == Scope::kPrivate);
  }

  Policy recorded_;
  Policy policy_;
  std::set<std::string> looked_up_;
  std::set<std::string> remarks_;
};

}  // namespace

std::string SuggestPolicy(const std::vector<json::value>& record) {
  if (record.empty() || Field(record.front(), "policy").is_null()) Fail("the run's record has no start");
  Suggestion suggestion(Decode<Policy>(Field(record.front(), "policy")));
  for (const json::value& line : record) suggestion.Take(line);
  return suggestion.Text();
}

}  // namespace cordon::client
