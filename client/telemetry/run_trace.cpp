#include "client/telemetry/run_trace.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "common/base/codec.h"
#include "common/base/text.h"
#include "common/policy/usage.h"

namespace cordon::client {
namespace {

std::string BytesOfHash(const json::value& line, size_t first, size_t count) {
  std::string hex(TextOf(Field(line, "hash")));
  hex.resize(2 * (first + count), '0');
  std::string bytes;
  for (size_t at = 2 * first; at < hex.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&hex[at], &hex[at] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

uint64_t TimeOfLine(const json::value& line) { return CountOf(Field(line, "time_ms")).value_or(0); }

// What is nested, such as the policy, stays on the host.
void AddPlainFields(const json::value& line, json::object& attributes) {
  for (const auto& [key, value] : line.as_object()) {
    if (value.is_structured() || value.is_null() || value == "" || key == "hash" || key == "kind" ||
        key == "time_ms" || key == "version" || key == "id")
      continue;
    // A whole number of dollars reads as an integer, and a collector wants one type for one attribute.
    const bool is_real = key.ends_with("usd") || key == "seconds";
    attributes["cordon." + std::string(key)] = is_real ? json::value(NumberOf(value)) : value;
  }
}

// As the semantic conventions spell it.
std::string ConventionalProvider(const std::string& provider) {
  static const std::map<std::string, std::string> kNames = {
      {"azure", "azure.ai.openai"}, {"bedrock", "aws.bedrock"},    {"chatgpt", "openai"},
      {"gemini", "gcp.gemini"},     {"code-assist", "gcp.gemini"}, {"vertex", "gcp.vertex_ai"}};
  return kNames.contains(provider) ? kNames.at(provider) : provider;
}

std::string_view OperationOf(std::string_view dialect) {
  if (dialect.contains("embed")) return "embeddings";
  return dialect.contains("generate-content") ? "generate_content" : "chat";
}

}  // namespace

std::optional<Span> RunTrace::SpanOf(const json::value& line) const {
  const std::string kind(TextOf(Field(line, "kind")));
  if (kind.empty() || kind == "start" || kind == "seal") return std::nullopt;
  Span span{.trace_id = BytesOfHash(start_, 0, 16),
            .id = BytesOfHash(line, 16, 8),
            .parent_id = BytesOfHash(start_, 16, 8),
            .name = kind,
            .start_ms = TimeOfLine(line),
            .end_ms = TimeOfLine(line)};
  span.attributes["cordon.run"] = TextOf(Field(start_, "id"));
  AddPlainFields(line, span.attributes);
  if (kind == "exit" || kind == "crash") DescribeRun(line, span);
  if (kind == "llm") DescribeCall(line, span);
  if (kind == "refusal") span.error = TextOf(Field(line, "reason"));
  if (kind == "alarm")
    span.error = fmt::format("{} {}", TextOf(Field(line, "on")), TextOf(Field(line, "subject")));
  return span;
}

void RunTrace::DescribeRun(const json::value& end, Span& span) const {
  span.id = std::exchange(span.parent_id, {});
  span.name = "run";
  span.start_ms = std::min(TimeOfLine(start_), span.end_ms);
  AddPlainFields(start_, span.attributes);
  if (const json::value& agent = Field(Field(start_, "policy"), "agent"); !TextOf(agent).empty())
    span.attributes["gen_ai.agent.name"] = agent;
  if (TextOf(Field(end, "kind")) == "crash") {
    span.error = "the run was cut off by a crash";
  } else if (Field(end, "status") != 0) {
    span.error = TextOf(Field(end, "cause"));
  }
}

void RunTrace::DescribeCall(const json::value& call, Span& span) const {
  const std::string_view upstream = TextOf(Field(call, "provider"));
  const std::string_view provider =
      TextOf(Field(Field(Field(Field(start_, "policy"), "llm"), upstream), "provider"));
  const std::string_view operation = OperationOf(TextOf(Field(call, "dialect")));
  const std::string_view model = TextOf(Field(call, "model"));
  Usage usage;
  DecodeInto(usage, Field(call, "usage"), {});

  span.name = fmt::format("{} {}", operation, model);
  span.kind = Span::Kind::kClient;
  span.start_ms -= std::min(span.start_ms, CountOf(Field(call, "duration_ms")).value_or(0));
  json::object& attributes = span.attributes;
  attributes["gen_ai.operation.name"] = operation;
  attributes["gen_ai.provider.name"] =
      ConventionalProvider(std::string(provider.empty() ? upstream : provider));
  attributes["gen_ai.request.model"] = model;
  for (const auto& [name, tokens] : {std::pair{"input", usage.PromptTokens()},
                                     {"output", usage.output},
                                     {"cache_read.input", usage.cache_read},
                                     {"cache_creation.input", usage.cache_write + usage.long_cache_write}})
    attributes[fmt::format("gen_ai.usage.{}_tokens", name)] = static_cast<int64_t>(tokens);

  const uint64_t status = CountOf(Field(call, "status")).value_or(0);
  if (status / 100 == 2) return;
  span.error = status == 0 ? "the provider did not answer" : fmt::format("HTTP {}", status);
  attributes["error.type"] = status == 0 ? "no_answer" : std::to_string(status);
}

}  // namespace cordon::client
