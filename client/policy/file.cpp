#include "client/policy/file.h"

#include <unistd.h>

#include <algorithm>

#include "client/image/cache.h"
#include "client/policy/agents.h"
#include "client/policy/credential_shapes.h"
#include "client/policy/git_config.h"
#include "client/policy/host_rules.h"
#include "client/policy/lookup.h"
#include "client/policy/packages.h"
#include "client/policy/tiers.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

bool IsVariableName(std::string_view name) { return !name.empty() && IsMadeOf(name, "._"); }

class PolicyReader {
 public:
  PolicyReader(const Environment& environment, fs::path folder, Policy preset)
      : environment_(&environment), folder_(std::move(folder)), policy_(std::move(preset)) {}

  Policy Read(std::string_view document, std::string_view source) {
    ReadToml(document, source,
             {
                 VersionKey(1),
                 {"agent", [&](const Setting& name) { policy_.agent = FindAgent(name.Text()).name; }},
                 {"tier", [&](const Setting& name) { policy_.tier = TierPreset(name.Text()).tier; }},
                 {"runtime", [&](const Setting& name) { policy_.runtime = Lowercase(name.Text()); }},
                 {"image",
                  [&](const Setting& image) {
                    policy_.image = NormalImage(*environment_, image.Text(), folder_);
                  }},
                 FlagKey("alarms", policy_.alarms),
                 TablesKey("alarm", &PolicyReader::ReadAlarm),
                 {"output", [&](const Setting& table) { ReadOutput(table); }},
                 {"limits", [&](const Setting& table) { ReadLimits(table); }},
                 {"workspace", [&](const Setting& table) { ReadWorkspace(table); }},
                 TablesKey("mount", &PolicyReader::ReadMount),
                 {"env", [&](const Setting& table) { ReadEnv(table); }},
                 {"llm", [&](const Setting& table) { ReadProviders(table); }},
                 PathKey("prices", policy_.prices),
                 TablesKey("git", &PolicyReader::ReadGit),
                 TablesKey("allow", &PolicyReader::ReadAllow),
                 TablesKey("deny", &PolicyReader::ReadDeny),
                 TablesKey("direct", &PolicyReader::ReadDirect),
                 {"packages",
                  [&](const Setting& list) {
                    for (const auto& names : list.Texts()) AddPackages(policy_, names);
                  }},
                 {"publish",
                  [&](const Setting& list) {
                    for (const auto& port : list.Texts()) policy_.publish.push_back(ParsePublished(port));
                  }},
             });
    return std::move(policy_);
  }

 private:
  Key PathKey(std::string_view name, std::string& path) const {
    return {name,
            [this, &path](const Setting& value) { path = environment_->HostPath(value.Text(), folder_); }};
  }

  Key TablesKey(std::string_view name, void (PolicyReader::*read)(const Setting&)) {
    return {name, [this, read](const Setting& list) { list.ForEachItem(std::bind_front(read, this)); }};
  }

  void ReadLimits(const Setting& table) {
    std::vector<Key> keys;
    for (const LimitKey& limit : LimitKeys()) {
      keys.push_back({limit.name, [&](const Setting& value) { limit.Set(policy_.limits, value.Text()); }});
    }
    table.Read(keys);
  }

  void ReadWorkspace(const Setting& table) {
    table.Read({PathKey("path", policy_.workspace.path), FlagKey("in_place", policy_.workspace.in_place),
                ListKey("hide", policy_.workspace.hide), ListKey("show", policy_.workspace.show)});
  }

  static std::string OneOf(const Setting& value, const std::vector<std::string>& choices) {
    std::string word = Lowercase(value.Text());
    if (std::ranges::count(choices, word) == 0)
      Fail("\"{}\" is not a choice; {}", word, SuggestChoice(word, choices));
    return word;
  }

  void ReadAlarm(const Setting& table) {
    std::vector<AlarmRule> rules;
    bool kills = false;
    std::vector<Key> keys = {
        {"action", [&](const Setting& action) { kills = OneOf(action, {"record", "kill"}) == "kill"; }}};
    for (const std::string_view on : {"exec", "open", "call"}) {
      keys.push_back({on, [&rules, on](const Setting& list) {
                        for (const auto& pattern : Listed(list))
                          rules.push_back({std::string(on), AlarmPattern(on, pattern)});
                      }});
    }
    table.Read(keys);
    if (rules.empty()) Fail("an alarm needs exec, open or call");
    for (const AlarmRule& rule : rules) policy_.alarm.push_back({rule.on, rule.pattern, kills});
  }

  static std::string AlarmPattern(std::string_view on, const std::string& pattern) {
    if (on != "call" && pattern.starts_with("~/")) return guest::kHome + pattern.substr(1);
    if (on != "call" && pattern.starts_with("./")) return guest::kWork + pattern.substr(1);
    if (on != "call") return pattern.starts_with('/') || pattern.starts_with('*') ? pattern : "*/" + pattern;
    const auto calls = Split(kWatchedCalls, ' ');
    if (std::ranges::none_of(calls, [&](std::string_view call) { return MatchesGlob(pattern, call); }))
      Fail("{} is not watched; {}", pattern, SuggestChoice(pattern, {calls.begin(), calls.end()}));
    return pattern;
  }

  void ReadOutput(const Setting& table) {
    table.Read({
        {"live", [&](const Setting& mode) { policy_.output.live = OneOf(mode, {"pass", "mask", "stop"}); }},
        {"patterns",
         [&](const Setting& list) {
           const CredentialShapes checked(policy_.output.patterns = list.Texts());
         }},
    });
  }

  void ReadMount(const Setting& table) {
    Mount mount;
    table.Read({PathKey("source", mount.source), TextKey("target", mount.target)});
    if (mount.source.empty() || mount.target.empty()) Fail("a mount needs a source and a target");
    AddMount(policy_, mount.source, mount.target);
  }

  void ReadEnv(const Setting& table) {
    table.ForEachEntry(
        [&](const std::string& name, const Setting& value) { SetVariable(policy_, name, value.Text()); });
  }

  Key SecretKey(SecretSource& source) const {
    return {
        "secret", [this, &source](const Setting& table) {
          constexpr std::string_view kForms = R"({ env = "NAME" }, { file = "PATH" } or { command = ["…"] })";
          if (!table.IsTable()) Fail("a policy does not hold the secret itself; write {}", kForms);
          table.Read(
              {TextKey("env", source.env), PathKey("file", source.file), ListKey("command", source.command)});
          if (std::ranges::count(std::array{source.env.empty(), source.file.empty(), source.command.empty()},
                                 false) != 1) {
            Fail("a secret is one of {}", kForms);
          }
          if (source.env.starts_with('$')) source.env.erase(0, 1);
          // Not quoted in the error: what stands here by mistake is usually the key.
          if (!source.env.empty() && !IsVariableName(source.env))
            Fail("`env` takes a variable's name, not its value");
        }};
  }

  void ReadProviders(const Setting& table) {
    table.ForEachEntry([&](const std::string& name, const Setting& provider) {
      const auto [entry, is_new] = policy_.llm.try_emplace(std::string(FindProvider(name).name));
      if (!is_new) Fail("{} is given twice", entry->first);
      LlmPolicy& llm = entry->second;
      provider.Read({
          {"upstream", [&](const Setting& url) { SetUpstream(llm, url.Text()); }},
          {"secret",
           [&](const Setting& value) {
             llm.keyless = !value.IsTable() && value.Texts() == std::vector<std::string>{"false"};
             if (!llm.keyless) SecretKey(llm.secret).read(value);
           }},
          {"models", [&](const Setting& list) { ReadModels(list, llm); }},
          {"features",
           [&](const Setting& list) {
             for (const auto& feature : list.Texts()) AddFeature(llm, feature);
           }},
          {"max_usd", [&](const Setting& dollars) { llm.max_usd = ParseDollars(dollars.Text()); }},
          CountKey("max_total_tokens", llm.max_total_tokens),
          CountKey("max_requests", llm.max_requests),
          CountKey("requests_per_minute", llm.requests_per_minute),
      });
      Validate(llm);
    });
  }

  static void ReadModels(const Setting& list, LlmPolicy& llm) {
    for (const auto& pattern : list.Texts()) AddModel(llm, pattern);
    if (llm.models.empty())
      Fail("an empty list could mean none or any; name the models, or leave the key out");
  }

  void ReadGit(const Setting& table) {
    GitPolicy& git = policy_.git.emplace_back();
    table.Read({
        TextKey("url", git.given_url),
        ListKey("push", git.push),
        FlagKey("allow_force", git.allow_force),
        FlagKey("allow_delete", git.allow_delete),
        SecretKey(git.secret),
        TextKey("username", git.username),
        TextKey("github_app", git.github_app),
    });
    if (git.given_url.empty()) Fail("a repository needs a url");
    git.url = HttpsRemote(git.given_url);
    Validate(git);
  }

  static std::vector<std::string> Listed(const Setting& list) {
    if (list.Texts().empty()) Fail("an empty list could mean none or any; name some, or leave the key out");
    return list.Texts();
  }

  // The host is read last, as a port in it and `ports` must not both be given.
  template <class Rule>
  static void ReadRule(const Setting& table, Rule& rule, std::vector<Key> keys) {
    std::string host = table.IsTable() ? "" : table.Text();
    bool has_ports = false;
    keys.push_back(TextKey("host", host));
    keys.push_back({"ports", [&](const Setting& list) {
                      rule.ports = ParsePorts(Listed(list));
                      has_ports = true;
                    }});
    if (table.IsTable()) table.Read(keys);
    if (host.empty()) Fail("a rule needs a host");
    if (has_ports && HostSpec::Parse(host).port) Fail("give the port in `host` or in `ports`, not both");
    SetHost(rule, host);
    rule.origin = table.Place();
  }

  void ReadAllow(const Setting& table) {
    AllowRule& rule = policy_.allow.emplace_back();
    ReadRule(
        table, rule,
        {
            FlagKey("private", rule.is_private),
            {"methods",
             [&](const Setting& list) {
               for (const auto& method : Listed(list)) rule.methods.push_back(ParseMethod(method));
             }},
            {"paths", [&](const Setting& list) { rule.paths = Listed(list); }},
            SecretKey(rule.secret),
            TextKey("placeholder", rule.placeholder),
            TextKey("header", rule.header),
            FlagKey("ask", rule.ask),
            {"ask_timeout", [&](const Setting& time) { rule.ask_timeout_ms = ParseDuration(time.Text()); }},
            CountKey("uses", rule.uses),
            {"from", [&](const Setting& time) { rule.from_ms = ParseMoment(time.Text()); }},
            {"until", [&](const Setting& time) { rule.until_ms = ParseMoment(time.Text()); }},
        });
    if (rule.placeholder.empty()) rule.placeholder = rule.secret.env;
    if (!rule.placeholder.empty() && !IsVariableName(rule.placeholder))
      Fail("`placeholder` takes a variable's name");
    Validate(rule);
  }

  void ReadDeny(const Setting& table) { ReadRule(table, policy_.deny.emplace_back(), {}); }

  void ReadDirect(const Setting& table) {
    DirectRule& rule = policy_.direct.emplace_back();
    std::string range;
    table.Read({TextKey("range", range),
                {"ports", [&](const Setting& list) { rule.ports = ParsePorts(list.Texts()); }},
                {"protocol", [&](const Setting& name) { rule.udp = ParseProtocol(name.Text()); }}});
    if (range.empty()) Fail("a direct rule needs a range");
    rule.range = Ipv4Range::Parse(range);
    Validate(rule);
  }

  const Environment* environment_;
  fs::path folder_;
  Policy policy_;
};

}  // namespace

Policy ParsePolicy(const Environment& environment, std::string_view document, const fs::path& file,
                   std::string tier) {
  const auto read = [&](Policy preset) {
    return PolicyReader(environment, environment.Absolute(file).parent_path(), std::move(preset))
        .Read(document, file.native());
  };
  if (tier.empty()) tier = read({}).tier;
  Policy policy = read(TierPreset(tier));
  policy.tier = TierPreset(tier).tier;
  return policy;
}

void LimitKey::Set(Limits& limits, std::string_view text) const {
  parse(limits, text);
  Validate(limits);
}

const std::vector<LimitKey>& LimitKeys() {
  using Text = std::string_view;
  static const std::vector<LimitKey> kKeys = {
      {"memory", "SIZE", "Memory, with no swap (4GiB)",
       [](Limits& to, Text text) { to.memory = ParseSize(text); }},
      {"cpus", "N", "Processors, such as 0.5 (a fair share)",
       [](Limits& to, Text text) { to.cpus = ParseNumber(text); }},
      {"pids", "N", "Processes and threads (512)", [](Limits& to, Text text) { to.pids = ParseCount(text); }},
      {"descriptors", "N", "Open files for each process (1024)",
       [](Limits& to, Text text) { to.descriptors = ParseCount(text); }},
      {"disk", "SIZE", "Disk space (10GiB)", [](Limits& to, Text text) { to.disk = ParseSize(text); }},
      {"timeout", "TIME", "Time by the clock, such as 90s or 1h30m (4h)",
       [](Limits& to, Text text) { to.timeout_ms = ParseDuration(text); }},
      {"budget", "USD", "Dollars that the run may spend on models (no limit)",
       [](Limits& to, Text text) { to.budget = ParseDollars(text); }},
      {"connections", "N", "Connections open at once (256)",
       [](Limits& to, Text text) { to.connections = ParseCount(text); }},
      {"connections_per_second", "N", "New connections in a second (1000)",
       [](Limits& to, Text text) { to.connections_per_second = ParseCount(text); }},
      {"upload", "SIZE", "Bytes that the gateway may send out (no limit)",
       [](Limits& to, Text text) { to.upload = ParseSize(text); }},
      {"output", "SIZE", "Bytes of stdout and stderr (no limit)",
       [](Limits& to, Text text) { to.output = ParseSize(text); }},
  };
  return kKeys;
}

void AddMount(Policy& policy, std::string source, std::string_view target) {
  const fs::path normal = (fs::path(target) / "").lexically_normal().parent_path();
  Validate(policy.mounts.emplace_back(std::move(source), normal));
}

void SetVariable(Policy& policy, const std::string& name, std::string value) {
  if (!IsVariableName(name)) Fail("\"{}\" cannot name a variable; use letters, digits and underscores", name);
  policy.env[name] = std::move(value);
}

void AddModel(LlmPolicy& llm, std::string_view pattern) {
  if (Trim(pattern).empty() || !IsMadeOf(Trim(pattern), "*._-:/@+[]")) {
    Fail("\"{}\" can match no model; write one pattern for each item, with * as the only wildcard", pattern);
  }
  llm.models.emplace_back(Trim(pattern));
}

void AddFeature(LlmPolicy& llm, std::string_view name) {
  std::string feature = Lowercase(Trim(name));
  std::ranges::replace(feature, '-', '_');
  if (!IsMadeOf(feature, "_."))
    Fail("\"{}\" is no feature's name; write one for each item, such as web_search", name);
  // Providers add tools, so only what looks like a slip of a known name is refused.
  for (const std::string known :
       {"web_search", "web_fetch", "code_execution", "url_sources", "storage", "mcp"}) {
    if (feature != known && Replaced(feature, "_", "") == Replaced(known, "_", ""))
      Fail("did you mean {}?", known);
  }
  llm.features.push_back(std::move(feature));
}

void SetUpstream(LlmPolicy& llm, std::string_view url) {
  llm.upstream = Url::Parse(url).ToString();
  Validate(llm);
}

}  // namespace cordon::client
