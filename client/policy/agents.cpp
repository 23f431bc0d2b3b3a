#include "client/policy/agents.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "client/policy/lookup.h"

namespace cordon::client {
namespace {

using boost::json::array;
using boost::json::object;

void FillForClaude(Policy& policy) {
  policy.llm.try_emplace("anthropic");
  policy.env.try_emplace("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
}

void SetUpHomeForClaude(StartCommand& command) {
  // Claude Code recognises an approved key by its last 20 characters.
  const std::string token = command.env.contains("ANTHROPIC_API_KEY") ? command.env["ANTHROPIC_API_KEY"] : "";
  command.home_files[".claude.json"] = boost::json::serialize(object{
      {"hasCompletedOnboarding", true},
      {"hasSeenAutoDefaultNudge", true},
      {"customApiKeyResponses",
       object{{"approved", array{token.substr(std::max<size_t>(token.size(), 20) - 20)}}}},
      {"projects", object{{command.folder, object{{"hasTrustDialogAccepted", true}}}}},
  });
  command.home_files[".claude/settings.json"] = boost::json::serialize(object{
      // The sandbox is the boundary, and no one may be there to answer a prompt.
      {"permissions", object{{"defaultMode", "bypassPermissions"}, {"disableAutoMode", "disable"}}},
      {"skipDangerousModePermissionPrompt", true},
      {"skipWebFetchPreflight", true},  // The check would call Anthropic directly.
  });
}

void FillForCodex(Policy& policy) { policy.llm.try_emplace("openai"); }

// Codex ignores OPENAI_BASE_URL. A custom provider also needs no login, and tries no WebSocket.
void SetUpHomeForCodex(StartCommand& command) {
  command.home_files[".codex/config.toml"] = fmt::format(
      R"(model_provider = "cordon"
# The sandbox is the boundary. Codex's own cannot start inside it.
sandbox_mode = "danger-full-access"
approval_policy = "never"
check_for_update_on_startup = false
web_search = "disabled"
features.plugins = false
analytics.enabled = false
projects.{}.trust_level = "trusted"

[model_providers.cordon]
name = "Cordon"
base_url = "{}"
env_key = "OPENAI_API_KEY"
)",
      boost::json::serialize(boost::json::value(command.folder)), command.env.at("OPENAI_BASE_URL"));
}

const std::vector<Agent>& Agents() {
  static const std::vector<Agent> kAgents = {
      {"claude", "npm install -g @anthropic-ai/claude-code", FillForClaude, SetUpHomeForClaude},
      {"codex", "npm install -g @openai/codex", FillForCodex, SetUpHomeForCodex},
  };
  return kAgents;
}

}  // namespace

std::vector<std::string> AgentNames() { return NamesIn(Agents()); }

const Agent& FindAgent(std::string_view name) { return FindNamed(Agents(), name, "agent"); }

}  // namespace cordon::client
