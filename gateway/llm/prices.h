#pragma once

#include "common/llm/provider.h"

namespace cordon::gateway {

// The prices of one upstream's models.
class Prices {
 public:
  Prices(const PriceList& list, const llm::Provider& provider, const LlmPolicy& policy)
      : list_(&list), provider_(&provider), policy_(&policy) {}

  // With the options' surcharges. Unset if the model or one of the options has no price.
  std::optional<Price> Of(const std::string& model, const llm::Options& options);
  // The highest rates at which any part of the call may be billed. Unset if its own model has no price.
  std::optional<Price> HighestFor(const llm::Call& call);

 private:
  std::optional<Price> Find(std::string_view model, const llm::Options& options) const;

  const PriceList* list_;
  const llm::Provider* provider_;
  const LlmPolicy* policy_;
  std::map<std::string, std::optional<Price>> found_;
};

// The name under which a model is priced, such as "claude-opus-5:fast".
std::string PriceName(std::string_view model, const llm::Options& options);
Price Scaled(Price price, double factor);
const Rates& RatesFor(const Price& price, uint64_t prompt_tokens);
double Cost(const Price& price, const Usage& usage);

}  // namespace cordon::gateway
