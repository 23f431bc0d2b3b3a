#include "gateway/llm/prices.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace cordon::gateway {
namespace {

constexpr size_t kRememberedPrices = 256;
constexpr std::array kEachRate = {&Rates::input, &Rates::output, &Rates::cache_read, &Rates::cache_write,
                                  &Rates::long_cache_write};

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

// The first entry for the model with exactly these options, with or without its date.
template <class Entry>
const Entry* FindEntry(const std::vector<Entry>& entries, std::string Entry::* glob, std::string_view model,
                       const llm::Options& options) {
  const std::string exact = PriceName(model, options);
  const std::string family = PriceName(WithoutSnapshot(model), options);
  const std::string ending = PriceName("", options);  // A * does not stand for an option.
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
    return (entry.*glob).ends_with(ending) &&
           (MatchesGlob(entry.*glob, exact) || MatchesGlob(entry.*glob, family));
  });
  return found == entries.end() ? nullptr : &*found;
}

void RaiseTo(Price& price, const Price& other) {
  for (const auto rate : kEachRate) {
    price.long_rates.*rate = std::max(RatesFor(price, UINT64_MAX).*rate, RatesFor(other, UINT64_MAX).*rate);
    price.rates.*rate = std::max(price.rates.*rate, other.rates.*rate);
  }
  if (other.long_prompt)
    price.long_prompt = std::min(price.long_prompt.value_or(UINT64_MAX), *other.long_prompt);
}

}  // namespace

// Prefer a price that is listed for the options. Those that it lacks must each have a surcharge.
std::optional<Price> Prices::Find(std::string_view model, const llm::Options& options) const {
  std::vector<llm::Options> listed = {options};
  for (const std::string& option : options) listed.push_back({option});
  listed.emplace_back();
  for (const llm::Options& included : listed) {
    const Price* price = FindEntry(list_->models, &Price::model, model, included);
    double factor = 1;
    for (const std::string& option : options) {
      if (!price || included.contains(option)) continue;
      const Surcharge* surcharge = FindEntry(list_->options, &Surcharge::name, model, {option});
      factor *= surcharge ? surcharge->factor : 1;
      if (!surcharge) price = nullptr;
    }
    if (price) return Scaled(*price, factor);
  }
  return std::nullopt;
}

std::optional<Price> Prices::Of(const std::string& model, const llm::Options& options) {
  const std::string name = model + " " + PriceName("", options);
  if (const auto known = found_.find(name); known != found_.end()) return known->second;
  llm::Options listed_options = options;
  const std::string listed =
      provider_->listed_name ? provider_->listed_name(model, *policy_, listed_options) : model;
  std::optional<Price> price = listed == model ? std::nullopt : Find(model, options);
  if (!price) price = Find(listed, listed_options);
  if (found_.size() == kRememberedPrices) found_.clear();
  return found_[name] = price;
}

std::optional<Price> Prices::HighestFor(const llm::Call& call) {
  std::optional<Price> highest = Of(call.models.front(), call.options);
  for (const std::string& model : call.models) {
    if (!highest || model == call.image_model) continue;
    llm::Options options = call.options;
    if (const auto price = Of(model, options)) RaiseTo(*highest, *price);
    options.insert(call.possible_options.begin(), call.possible_options.end());
    if (const auto price = Of(model, options)) RaiseTo(*highest, *price);
  }
  return highest;
}

std::string PriceName(std::string_view model, const llm::Options& options) {
  std::string name(model);
  for (const auto& option : options) name += ":" + option;
  return name;
}

Price Scaled(Price price, double factor) {
  for (const auto rate : kEachRate) {
    price.rates.*rate *= factor;
    price.long_rates.*rate *= factor;
  }
  return price;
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
