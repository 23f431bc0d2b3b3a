#include "cli/agents.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "cli/lookup.h"
#include "common/guest.h"

namespace cordon::cli {
namespace {

using boost::json::array;
using boost::json::object;

void FillForClaude(Policy& policy) {
  policy.llm.try_emplace("anthropic");
  policy.env.try_emplace("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
}

void FurnishForClaude(StartCommand& command) {
  // It knows an approved key by the last 20 characters.
  const std::string& token = command.env.at("ANTHROPIC_API_KEY");
  command.home_files[".claude.json"] = boost::json::serialize(object{
      {"hasCompletedOnboarding", true},
      {"customApiKeyResponses", object{{"approved", array{token.substr(token.size() - 20)}}}},
      {"projects", object{{guest::kWork, object{{"hasTrustDialogAccepted", true}}}}},
  });
  command.home_files[".claude/settings.json"] = boost::json::serialize(object{
      // The sandbox is the boundary, and no one may be there to answer a prompt.
      {"permissions", object{{"defaultMode", "bypassPermissions"}}},
      {"skipDangerousModePermissionPrompt", true},
      {"skipWebFetchPreflight", true},  // It would call Anthropic directly.
  });
}

}  // namespace

const Agent& FindAgent(std::string_view name) {
  static const std::vector<Agent> kAgents = {
      {"claude", "npm install -g @anthropic-ai/claude-code", FillForClaude, FurnishForClaude},
  };
  return FindNamed(kAgents, name, "agent");
}

}  // namespace cordon::cli
