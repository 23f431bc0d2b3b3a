#include "client/authoring/suggest.h"

#include <algorithm>
#include <functional>
#include <set>

#include "client/authoring/text.h"
#include "client/policy/git_config.h"
#include "client/policy/host_rules.h"
#include "client/policy/lookup.h"
#include "client/policy/packages.h"
#include "client/policy/values.h"
#include "common/base/codec.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/address.h"
#include "common/policy/git_remote.h"
#include "common/policy/rule_index.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr size_t kNoteBytes = 32 * kKiB;  // Kept free for the comments at the top.
constexpr size_t kNotesOfOneKind = 20;
constexpr size_t kPackageRules = 100;  // Kept free for the rules that `packages` adds when a run starts.
constexpr size_t kListItemBytes = 24;  // The most that a list adds around an item, its key included.

std::string TextAt(const json::value& object, std::string_view key) {
  return std::string(TextOf(Field(object, key)));
}

// "a.b.example.org" is under "example.org".
std::string DomainOf(const std::string& host) {
  const auto labels = Split(host, '.');
  if (labels.size() < 3 || Address::Parse(host)) return "";
  return fmt::format("{}.{}", labels[labels.size() - 2], labels.back());
}

// The agent chose much of a record's text, so a note shows only a little of it, and no control characters.
std::string NoteOn(std::string_view what, const std::set<std::string>& items) {
  std::vector<std::string> shown;
  for (auto item = items.begin(); item != items.end() && shown.size() < kNotesOfOneKind; ++item)
    shown.push_back(fmt::format(fmt::runtime(what), Printable(item->substr(0, 60))));
  if (items.size() > shown.size())
    shown.push_back(fmt::format("And {} more of that kind.", items.size() - shown.size()));
  return shown.empty() ? "" : fmt::format("# {}\n", Join(shown, "\n# "));
}

// Builds the policy an item at a time, and stops adding when a larger one would not load. It never widens a
// rule to make room, because a wildcard would allow more than the run tried.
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
    // The comments on a long list of denials would take the room of the rules.
    if (policy_.deny.size() > 1000) {
      for (DenyRule& rule : policy_.deny) rule.origin.clear();
    }
    bytes_ = PolicyToml(policy_).size() + kNoteBytes;
    for (size_t position = 0; const AllowRule& rule : recorded_.allow) {
      if (rule.origin != kPackagesOrigin) recorded_rules_.Add(position, rule.host, rule.ports);
      ++position;
    }
    for (const GitPolicy& git : recorded_.git) recorded_git_[RepositoryName(git.url)] = &git;
  }

  // What the run was allowed to do.
  void TakeUse(const json::value& line) {
    const std::string kind = TextAt(line, "kind");
    const auto port = static_cast<uint16_t>(CountOf(Field(line, "port")).value_or(0));
    if ((kind == "connection" || kind == "request") && TextAt(line, "rule") != kPackagesOrigin)
      Reach(TextAt(line, "host"), std::to_string(port), line, false);
    if (kind == "llm") UseProvider(TextAt(line, "provider"), TextAt(line, "model"), "");
    if (kind == "repository") UseRepository(TextAt(line, "host"), "", "");
    if (kind == "push") UseRepository(TextAt(line, "repository"), TextAt(line, "ref"), "");
    if (kind == "overflow") overflowed_.insert(TextAt(line, "of"));
    if (kind == "drop" && TextAt(line, "reason") == "destination" && port != 0)
      dropped_.insert(fmt::format("{}:{}/{}", TextAt(line, "address"), port, TextAt(line, "protocol")));
  }

  void TakeRefusal(const json::value& line) {
    const json::value& needs = Field(line, "needs");
    const std::string host = NormalHost(TextAt(needs, "host"));
    if (!host.empty() && !TextAt(needs, "port").empty()) {
      Reach(host, TextAt(needs, "port"), needs, true);
    } else if (!host.empty() && !IsInternal(host)) {
      looked_up_.push_back(host);
    }
    for (const std::string_view kind : {"model", "feature", "repository", "ref", "flag"}) {
      if (!TextAt(needs, kind).empty()) refused_.insert(fmt::format("{} {}", kind, TextAt(needs, kind)));
    }
    if (!TextAt(needs, "model").empty() || !TextAt(needs, "feature").empty())
      UseProvider(TextAt(line, "door"), TextAt(needs, "model"), TextAt(needs, "feature"));
    if (!TextAt(needs, "repository").empty())
      UseRepository(TextAt(needs, "repository"), TextAt(needs, "ref"), TextAt(needs, "flag"));
  }

  std::string Finish() {
    for (const std::string& host : looked_up_) {
      if (hosts_.contains(host)) continue;
      TryToAdd(host, [&] {
        AddRule({.host = host, .origin = "NEW: the run was refused its lookup, so these ports are a guess."});
      });
    }
    return "# The agent chose what it tried. Read every rule before you use this.\n" + Notes() +
           PolicyToml(policy_);
  }

 private:
  // Runs a step that adds to the policy. A step throws if its text is not valid in a policy, and returns
  // without adding if it finds no room.
  void TryToAdd(const std::string& subject, const std::function<void()>& step) {
    had_room_ = true;
    try {
      step();
      if (!had_room_) left_out_.insert(subject);
    } catch (const Error&) {
      invalid_.insert(subject);
    }
  }

  bool Reserve(size_t bytes) {
    is_full_ = is_full_ || bytes_ + bytes > kMaxTomlSize;
    if (!is_full_) bytes_ += bytes;
    return had_room_ = !is_full_;
  }

  // Reserves the bytes that the tables of `part` take in a file.
  bool ReserveFor(const Policy& part) {
    return Reserve(is_full_ ? 0 : PolicyToml(part).size() - empty_bytes_);
  }

  // `list_name` is unique to the list.
  void AddOnce(std::vector<std::string>& list, const std::string& list_name, const std::string& item) {
    if (listed_.contains({list_name, item}) || !Reserve(TomlString(item).size() + kListItemBytes)) return;
    listed_.insert({list_name, item});
    list.push_back(item);
  }

  bool AddRule(AllowRule rule) {
    AllowRule checked;
    SetHost(checked, Destination{rule.host, 443}.ToString());
    Validate(rule);
    const size_t rules =
        policy_.allow.size() + policy_.deny.size() + (policy_.packages.empty() ? 0 : kPackageRules);
    had_room_ = rules < kMaxHostRules && ReserveFor({.allow = {rule}});
    if (!had_room_) return false;
    hosts_.insert(rule.host);
    policy_.allow.push_back(std::move(rule));
    return true;
  }

  // The run's own rule is narrowed to the host, so that its secret and its need for methods and paths stay.
  AllowRule RuleFor(const std::string& host, uint16_t port, const json::value& event) const {
    size_t first = recorded_.allow.size();
    for (const auto* positions : recorded_rules_.Candidates({host}))
      first = std::min(first, positions->front());
    AllowRule rule{.host = host, .ports = {port}};
    if (first < recorded_.allow.size()) {
      const AllowRule& own = recorded_.allow[first];
      rule.is_private = own.is_private;
      rule.secret = own.secret;
      rule.placeholder = own.placeholder;
      rule.header = own.header;
      rule.scheme = own.scheme;
      rule.username = own.username;
      rule.follow_redirects = own.follow_redirects;
      if (own.IsNarrow() && !TextAt(event, "method").empty()) {
        rule.methods = {ParseMethod(TextAt(event, "method"))};
        rule.paths = {Replaced(TextAt(event, "path"), "*", "%2A")};
      }
    }
    const auto address = Address::Parse(TextAt(event, "address"));
    rule.is_private = rule.is_private || TextAt(event, "private") == "true" ||
                      (address && ScopeOf(*address) == Scope::kPrivate);
    return rule;
  }

  void Reach(const std::string& host, const std::string& port, const json::value& event, bool was_refused) {
    TryToAdd(host, [&] {
      AllowRule wanted = RuleFor(host, ParsePort(port), event);
      if (was_refused) {
        wanted.origin = wanted.secret ? "NEW: the run was refused this, and it would carry your secret."
                                      : "NEW: the run was refused this.";
      }
      const std::string name = fmt::format("allow {} {}", host, Join(wanted.methods, ""));
      if (const auto known = rules_.find(name); known != rules_.end()) {
        Extend(policy_.allow[known->second], name, wanted);
      } else if (AddRule(wanted)) {
        rules_[name] = policy_.allow.size() - 1;
        listed_.insert({name, std::to_string(wanted.ports.front())});
        for (const std::string& path : wanted.paths) listed_.insert({name, path});
      }
    });
  }

  void Extend(AllowRule& rule, const std::string& name, const AllowRule& wanted) {
    Validate(wanted);
    const bool is_marked = !rule.origin.empty() || wanted.origin.empty();
    if (!is_marked || (wanted.is_private && !rule.is_private)) {
      if (!Reserve(wanted.origin.size() + kListItemBytes)) return;
      if (!is_marked) rule.origin = wanted.origin;
      rule.is_private = rule.is_private || wanted.is_private;
    }
    const std::pair port(name, std::to_string(wanted.ports.front()));
    if (!listed_.contains(port)) {
      if (!Reserve(port.second.size() + kListItemBytes)) return;
      listed_.insert(port);
      rule.ports.push_back(wanted.ports.front());
    }
    for (const std::string& path : wanted.paths) AddOnce(rule.paths, name, path);
  }

  // One of `model` and `feature` is given.
  void UseProvider(const std::string& name, const std::string& model, const std::string& feature) {
    TryToAdd(model + feature, [&] {
      LlmPolicy wanted;
      feature.empty() ? AddModel(wanted, model) : AddFeature(wanted, feature);
      if (model.contains('*')) Fail("a model's name is not a pattern");
      if (!policy_.llm.contains(name)) {
        if (!recorded_.llm.contains(name)) FindProvider(name);
        LlmPolicy llm = recorded_.llm[name];
        // An empty list would allow any model, so a refused feature alone keeps the run's own list.
        if (!wanted.models.empty()) llm.models = wanted.models;
        if (!ReserveFor({.llm = {{name, llm}}})) return;
        for (const std::string& item : llm.models) listed_.insert({"models " + name, item});
        for (const std::string& item : llm.features) listed_.insert({"features " + name, item});
        policy_.llm[name] = std::move(llm);
      }
      for (const std::string& item : wanted.models) AddOnce(policy_.llm[name].models, "models " + name, item);
      for (const std::string& item : wanted.features)
        AddOnce(policy_.llm[name].features, "features " + name, item);
    });
  }

  // Null if there is no room.
  GitPolicy* Repository(const std::string& url) {
    const std::string name = RepositoryName(HttpsRemote(url));
    if (const auto known = repositories_.find(name); known != repositories_.end())
      return &policy_.git[known->second];
    GitPolicy git = recorded_git_.contains(name) ? *recorded_git_[name] : GitPolicy{url, url};
    git.push.clear();
    Validate(git);
    // With room for the keys that a later refusal may set.
    GitPolicy largest = git;
    largest.push = {"agent/*"};
    largest.allow_force = largest.allow_delete = true;
    if (!ReserveFor({.git = {largest}})) return nullptr;
    repositories_[name] = policy_.git.size();
    return &policy_.git.emplace_back(std::move(git));
  }

  // `flag` names the flag that the run lacked, if any.
  void UseRepository(const std::string& url, const std::string& ref, const std::string& flag) {
    TryToAdd(ref.empty() ? url : fmt::format("{} of {}", ref, url), [&] {
      GitPolicy* git = Repository(url);
      if (!git) return;
      if (!ref.empty()) {
        const std::string branch = ref.starts_with("refs/heads/") ? ref.substr(11) : ref;
        Validate(GitPolicy{.url = git->url, .push = {branch}});
        if (git->push == std::vector<std::string>{"agent/*"}) git->push.clear();
        AddOnce(git->push, "push " + git->url, branch);
      }
      if (flag == "push" && git->push.empty())
        git->push = {"agent/*"};  // Git was stopped before it named a ref.
      git->allow_force = git->allow_force || flag == "allow-force";
      git->allow_delete = git->allow_delete || flag == "allow-delete";
    });
  }

  std::string LeftOutNote() const {
    if (left_out_.empty()) return "";
    std::map<std::string, size_t> by_domain;
    for (const std::string& subject : left_out_)
      ++by_domain[NormalHost(subject) == subject ? DomainOf(subject) : ""];
    by_domain.erase("");
    std::string note = fmt::format(
        "# INCOMPLETE: a policy holds at most {} and {} host rules, so this leaves out some or all of what "
        "the run\n"
        "# tried with {} hosts, models or repositories, such as {}.\n",
        FormatSize(kMaxTomlSize), kMaxHostRules, left_out_.size(),
        Printable(left_out_.begin()->substr(0, 254)));
    const auto most = std::ranges::max_element(by_domain, {}, [](const auto& entry) { return entry.second; });
    if (most != by_domain.end() && most->second > 1) {
      note += fmt::format(
          "# {0} of those are under {1}. If you trust all of it, one rule for *.{1} covers them.\n",
          most->second, most->first);
    }
    return note;
  }

  std::string Notes() const {
    std::set<std::string> variables;
    for (const auto& [name, value] : recorded_.env) variables.insert(name);
    return LeftOutNote() + NoteOn("NEW: the run was refused the {}.", refused_) +
           NoteOn("INCOMPLETE: the record has only the first of the run's {} lines.", overflowed_) +
           NoteOn("Left out, as no policy can name what was asked for: {}", invalid_) +
           NoteOn("It also tried {}, which only a [[direct]] rule can allow.", dropped_) +
           NoteOn("The record has no value for env.{}.", variables) +
           (recorded_.output.patterns.empty()
                ? ""
                : "# The record has no text for output.patterns; copy them from the run's policy.\n");
  }

  Policy recorded_;
  RuleIndex recorded_rules_;
  std::map<std::string, const GitPolicy*> recorded_git_;

  Policy policy_;
  std::map<std::string, size_t> rules_;         // Positions in policy_.allow, by host and method.
  std::map<std::string, size_t> repositories_;  // Positions in policy_.git.
  std::set<std::string> hosts_;
  std::set<std::pair<std::string, std::string>> listed_;  // The items of every list.
  std::vector<std::string> looked_up_;

  size_t empty_bytes_ = PolicyToml({}).size();
  size_t bytes_ = 0;  // No less than the size of the file so far.
  bool is_full_ = false;
  bool had_room_ = true;

  std::set<std::string> refused_;  // Other than hosts, whose rules carry their own mark.
  std::set<std::string> left_out_;
  std::set<std::string> invalid_;
  std::set<std::string> dropped_;
  std::set<std::string> overflowed_;
};

}  // namespace

std::string SuggestPolicy(const std::vector<json::value>& record) {
  if (record.empty() || Field(record.front(), "policy").is_null()) Fail("the run's record has no start");
  Suggestion suggestion(Decode<Policy>(Field(record.front(), "policy")));
  // What the run used comes first, so that a flood of refusals cannot crowd it out.
  for (const json::value& line : record) suggestion.TakeUse(line);
  for (const json::value& line : record) {
    if (TextAt(line, "kind") == "refusal") suggestion.TakeRefusal(line);
  }
  return suggestion.Finish();
}

}  // namespace cordon::client
