#pragma once

#include "common/llm/dialect.h"

namespace cordon::llm {

// Anthropic's.
extern const Dialect kMessages;
ErrorShape AnthropicError(Denial denial, const std::string& message, std::string_view user_agent);

// OpenAI's, which most other servers speak too.
extern const Dialect kChat;
extern const Dialect kResponses;
extern const Dialect kUnlimitedResponses;  // Where max_output_tokens is not accepted.
extern const Dialect kEmbeddings;
extern const Dialect kModerations;
ErrorShape OpenAiError(Denial denial, const std::string& message, std::string_view user_agent);

// Google's.
extern const Dialect kGenerateContent;
extern const Dialect kEmbedContent;
extern const Dialect kWrappedGenerateContent;  // Code Assist's, in an envelope.
extern const Dialect kWrappedCountTokens;
extern const Dialect kCodeAssistAccount;
ErrorShape GoogleError(Denial denial, const std::string& message, std::string_view user_agent);

// Amazon's.
extern const Dialect kConverse;
extern const Dialect kInvokedMessages;
extern const Dialect kBedrockCount;
extern const Dialect kBedrockEmbeddings;
ErrorShape AwsError(Denial denial, const std::string& message, std::string_view user_agent);

// On a 400 or a 403, Claude Code would quietly go on with an older model.
inline int StatusFor(std::string_view user_agent, int status) {
  return user_agent.starts_with("claude-cli/") && (status == 400 || status == 403) ? 429 : status;
}

}  // namespace cordon::llm
