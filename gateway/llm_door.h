#pragma once

#include "gateway/journal.h"
#include "gateway/relay.h"

namespace cordon::gateway {

// Swaps the run's token for the real key on the Anthropic API.
class LlmDoor final : public Door {
 public:
  LlmDoor(const LlmPolicy& policy, Credential credential, Dialer& dialer, const Journal& journal)
      : upstream_(Url::Parse(policy.upstream)),
        credential_(std::move(credential)),
        dialer_(&dialer),
        journal_(&journal) {}

  Task<> Serve(Exchange& exchange, std::string_view path) override;

 private:
  Task<> Forward(Exchange& exchange, std::string_view path);

  Url upstream_;
  Credential credential_;
  Dialer* dialer_;
  const Journal* journal_;
};

}  // namespace cordon::gateway
