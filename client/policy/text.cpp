#include "client/policy/text.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

class TomlWriter {
 public:
  std::string text = "version = 1\n";

  void Table(std::string_view header, std::string_view remark = {}) {
    text += fmt::format("\n{}{}{}\n", header, remark.empty() ? "" : "  # ", Printable(remark));
  }
  void Raw(std::string_view key, std::string_view value) { text += fmt::format("{} = {}\n", key, value); }

  // Each leaves out what is empty, false or unset.
  void Put(std::string_view key, const std::string& value) {
    if (!value.empty()) Raw(key, Quote(value));
  }
  void Put(std::string_view key, bool flag) {
    if (flag) Raw(key, "true");
  }
  template <class T>
  void Put(std::string_view key, const std::optional<T>& number) {
    if (number) Raw(key, fmt::format("{}", *number));
  }
  void Put(std::string_view key, const std::vector<uint16_t>& ports) {
    if (!ports.empty()) Raw(key, fmt::format("[{}]", fmt::join(ports, ", ")));
  }
  void Put(std::string_view key, const std::vector<std::string>& values) {
    if (!values.empty()) Raw(key, List(values));
  }
  void Put(std::string_view key, const SecretSource& secret) {
    if (!secret.env.empty()) Raw(key, fmt::format("{{ env = {} }}", Quote(secret.env)));
    if (!secret.file.empty()) Raw(key, fmt::format("{{ file = {} }}", Quote(secret.file)));
    if (!secret.command.empty()) Raw(key, fmt::format("{{ command = {} }}", List(secret.command)));
  }

  // JSON's strings are TOML's too.
  static std::string Quote(const std::string& value) {
    return std::string(Trim(JsonLine(json::string(value))));
  }

 private:
  static std::string List(std::vector<std::string> values) {
    std::ranges::transform(values, values.begin(), Quote);
    return fmt::format("[{}]", Join(values, ", "));
  }
};

std::string ExactSize(uint64_t bytes) {
  return ParseSize(FormatSize(bytes)) == bytes ? FormatSize(bytes) : std::to_string(bytes);
}

std::string ExactDuration(uint64_t ms) {
  return ParseDuration(FormatDuration(ms)) == ms ? FormatDuration(ms) : fmt::format("{}ms", ms);
}

void PutLimits(TomlWriter& toml, const Limits& limits) {
  toml.Table("[limits]");
  toml.Put("memory", ExactSize(limits.memory));
  toml.Put("cpus", limits.cpus);
  toml.Put("pids", std::optional(limits.pids));
  toml.Put("descriptors", std::optional(limits.descriptors));
  toml.Put("disk", ExactSize(limits.disk));
  toml.Put("timeout", ExactDuration(limits.timeout_ms));
  toml.Put("budget", limits.budget);
  toml.Put("connections", std::optional(limits.connections));
  toml.Put("connections_per_second", std::optional(limits.connections_per_second));
  toml.Put("upload", limits.upload ? ExactSize(*limits.upload) : "");
  toml.Put("output", limits.output ? ExactSize(*limits.output) : "");
}

void PutDoors(TomlWriter& toml, const Policy& policy) {
  for (const auto& [name, llm] : policy.llm) {
    toml.Table(fmt::format("[llm.{}]", name));
    toml.Put("upstream", llm.upstream);
    llm.secret ? toml.Put("secret", llm.secret) : toml.Raw("secret", "false");
    toml.Put("models", llm.models);
    toml.Put("features", llm.features);
    toml.Put("max_usd", llm.max_usd);
    toml.Put("max_total_tokens", llm.max_total_tokens);
    toml.Put("max_requests", llm.max_requests);
    toml.Put("requests_per_minute", llm.requests_per_minute);
  }
  for (const GitPolicy& git : policy.git) {
    toml.Table("[[git]]");
    toml.Put("url", git.given_url);
    toml.Put("push", git.push);
    toml.Put("allow_force", git.allow_force);
    toml.Put("allow_delete", git.allow_delete);
    toml.Put("secret", git.secret);
    toml.Put("username", git.username == GitPolicy().username ? "" : git.username);
    toml.Put("github_app", git.github_app);
  }
}

void PutRules(TomlWriter& toml, const Policy& policy) {
  for (const AllowRule& rule : policy.allow) {
    if (rule.origin == "--packages") continue;  // `packages` makes them.
    toml.Table("[[allow]]", rule.origin);
    toml.Put("host", rule.host);
    toml.Put("ports", rule.ports);
    toml.Put("private", rule.is_private);
    toml.Put("methods", rule.methods);
    toml.Put("paths", rule.paths);
    toml.Put("secret", rule.secret);
    toml.Put("placeholder", rule.placeholder);
    toml.Put("header", rule.secret ? rule.header : "");
    toml.Put("ask", rule.ask);
    toml.Put("ask_timeout", rule.ask ? ExactDuration(rule.ask_timeout_ms) : "");
    toml.Put("uses", rule.uses);
    toml.Put("from", rule.from_ms ? FormatTime(*rule.from_ms) : "");
    toml.Put("until", rule.until_ms ? FormatTime(*rule.until_ms) : "");
  }
  for (const DenyRule& rule : policy.deny) {
    toml.Table("[[deny]]", rule.origin);
    toml.Put("host", rule.host);
    toml.Put("ports", rule.ports);
  }
  for (const DirectRule& rule : policy.direct) {
    toml.Table("[[direct]]");
    toml.Put("range", rule.range.ToString());
    toml.Put("ports", rule.ports);
    toml.Put("protocol", std::string(rule.udp ? "udp" : "tcp"));
  }
}

}  // namespace

std::string PolicyToml(const Policy& policy) {
  TomlWriter toml;
  if (policy.tier != "standard") toml.text += fmt::format("# With what the {} tier sets.\n", policy.tier);
  toml.Put("agent", policy.agent);
  toml.Put("runtime", policy.runtime);
  toml.Put("image", policy.image);
  toml.Put("prices", policy.prices);
  toml.Put("packages", policy.packages);
  std::vector<std::string> published;
  published.reserve(policy.publish.size());
  for (const auto& [outside, inside] : policy.publish)
    published.push_back(fmt::format("{}:{}", outside, inside));
  toml.Put("publish", published);
  if (!policy.alarms) toml.Raw("alarms", "false");
  PutLimits(toml, policy.limits);

  if (!policy.workspace.path.empty()) toml.Table("[workspace]");
  toml.Put("path", policy.workspace.path);
  toml.Put("in_place", policy.workspace.in_place);
  toml.Put("hide", policy.workspace.hide);
  toml.Put("show", policy.workspace.show);
  for (const auto& [source, target] : policy.mounts) {
    toml.Table("[[mount]]");
    toml.Put("source", source);
    toml.Put("target", target);
  }
  if (!policy.env.empty()) toml.Table("[env]");
  for (const auto& [name, value] : policy.env)
    toml.Raw(IsMadeOf(name, "_") ? name : TomlWriter::Quote(name), TomlWriter::Quote(value));

  PutDoors(toml, policy);
  PutRules(toml, policy);
  for (const AlarmRule& rule : policy.alarm) {
    toml.Table("[[alarm]]");
    toml.Put(rule.on, rule.pattern);
    toml.Put("action", std::string(rule.kills ? "kill" : "record"));
  }
  if (policy.output.live == "pass" && policy.output.patterns.empty()) return toml.text;
  toml.Table("[output]");
  toml.Put("live", policy.output.live);
  toml.Put("patterns", policy.output.patterns);
  return toml.text;
}

std::string_view PolicySchema() {
  return
#include "schema.json.inc"
      ;
}

}  // namespace cordon::client
