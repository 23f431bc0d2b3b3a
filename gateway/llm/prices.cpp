#include "gateway/llm/prices.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::gateway {
namespace {

std::string_view WithoutSnapshot(std::string_view model) {
  for (const std::string_view ending : {"-20######", "-20##-##-##"}) {
    const auto fits = [](char letter, char wanted) {
      return wanted == '#' ? letter >= '0' && letter <= '9' : letter == wanted;
    };
    if (model.size() > ending.size() &&
        std::ranges::equal(model.substr(model.size() - ending.size()), ending, fits)) {
      return model.substr(0, model.size() - ending.size());
    }
  }
  return model;
}

}  // namespace

std::string PriceName(std::string_view model, const std::set<std::string>& variants, bool exact) {
  std::string name(exact ? model : WithoutSnapshot(model));
  for (const auto& variant : variants) name += ":" + variant;
  return name;
}

const Price* FindPrice(const std::vector<Price>& prices, std::string_view model,
                       const std::set<std::string>& variants) {
  const std::string exact = PriceName(model, variants, true);
  const std::string family = PriceName(model, variants);
  for (const Price& price : prices) {
    if (MatchesGlob(price.model, exact) || MatchesGlob(price.model, family)) return &price;
  }
  return nullptr;
}

const Rates& RatesFor(const Price& price, uint64_t prompt_tokens) {
  return price.long_prompt && prompt_tokens > *price.long_prompt ? price.long_rates : price.rates;
}

double Cost(const Price& price, const Usage& usage) {
  const Rates& rates = RatesFor(price, usage.PromptTokens());
  const auto of = [](uint64_t count, double rate) { return static_cast<double>(count) * rate; };
  const double per_million =
      of(usage.input, rates.input) + of(usage.output, rates.output) + of(usage.cache_read, rates.cache_read) +
      of(usage.cache_write, rates.cache_write) + of(usage.long_cache_write, rates.long_cache_write);
  return (per_million / 1e6) + of(usage.web_searches, price.web_search);
}

}  // namespace cordon::gateway
